#include "sync/request.hpp"

#include "transport/url.hpp"

namespace syncline {
namespace {

const Endpoint& endpoint_for(const Definition& definition, Step step) {
  if (!is_write(step)) return definition.find.value();
  if (step == Step::remove) return definition.remove.value();
  if (definition.upsert) return *definition.upsert;
  return step == Step::create ? definition.create.value() : definition.update.value();
}

Json changed_fields(const Binding& binding, const Remote& remote, Json fields) {
  std::erase_if(fields.get_ref<Json::object_t&>(), [&](const auto& field) {
    const Field* standard = binding.definition->standard_field(field.first);
    return (standard == nullptr || !standard->required) && remote.accepted.contains(field.first) &&
           binding.mapping.same(field.second, remote.accepted[field.first]);
  });
  return fields;
}

// What a removal says of its record where every column goes out: the key's.
Json key_columns(const Binding& binding, const std::string& key) {
  Json fields = Json::object();
  if (!binding.definition->verbatim) return fields;
  const Names parts = split_key(key, binding.config.key_columns.size());
  for (size_t i = 0; i < parts.size(); ++i)
    fields[binding.config.key_columns[i]] =
        keep_as_is(comparable(binding.source.key_types()[i], KeyType::integer) ? ColumnKind::number
                                                                               : ColumnKind::text,
                   parts[i])
            .value;
  return fields;
}

std::string basic_header(const std::string& user, const std::string& password) {
  return "Authorization: Basic " + pg::to_base64(user + ":" + password);
}

void sign(Request& request, const std::string& secret, const std::string& message_id) {
  if (!is_signing_key(secret)) {
    if (!secret.empty()) request.headers.push_back("Authorization: Bearer " + secret);
    return;
  }
  const std::string timestamp = std::to_string(now().time_since_epoch() / 1s);
  request.headers.push_back("webhook-id: " + message_id);
  request.headers.push_back("webhook-timestamp: " + timestamp);
  request.headers.push_back("webhook-signature: v1," +
                            webhook_signature(secret, message_id, timestamp, request.body));
}

}  // namespace

Draft draft_call(const Binding& binding, const std::string& key, const Remote& remote, const Action& action,
                 Time version) {
  const Endpoint& endpoint = endpoint_for(*binding.definition, action.step);
  const char* event = action.step == Step::remove   ? "deleted"
                      : action.step == Step::create ? "created"
                                                    : "updated";
  const Subject subject{key, binding.definition->looks_up() ? action.target : remote.id.value_or(""), event,
                        version, action.target};
  Draft draft{&endpoint, binding.path(endpoint.path, subject)};
  const bool has_fields = action.step == Step::create || action.step == Step::update;
  if (has_fields && binding.definition->changes_only && !remote.uncertain)
    draft.body = dump(
        binding.mapping.body(changed_fields(binding, remote, action.fields), binding.variables(subject)));
  else if (has_fields)
    draft.body = dump(binding.mapping.body(action.fields, binding.variables(subject)));
  else if (action.step == Step::remove && !endpoint.body.is_null())
    draft.body = dump(fill(endpoint.body, binding.variables(subject)));
  else if (action.step == Step::remove && (endpoint.method != "DELETE" || endpoint.batch))
    draft.body = dump(binding.mapping.body(key_columns(binding, key), binding.variables(subject)));
  return draft;
}

Envelope envelope_for(const Binding& binding, const Endpoint& endpoint) {
  if (!endpoint.batch) return {};
  // dump() writes a binary value as it is, and escapes this byte anywhere else.
  constexpr char kMarker = '\1';
  const Subject none;
  Json body = fill(endpoint.batch->body, binding.variables(none));
  body[Json::json_pointer(endpoint.batch->path)] = Json::array({Json::binary({kMarker})});
  const std::string text = dump(body);
  return {text.substr(0, text.find(kMarker)), text.substr(text.find(kMarker) + 1)};
}

Request make_request(const DestinationConfig& destination, const Credentials& credentials,
                     const std::string& method, std::string url, std::string body,
                     const std::string& message_id) {
  const Auth& auth = destination.definition->auth;
  Request request{method,          std::move(url),      destination.definition->headers,
                  std::move(body), destination.timeout, destination.route};
  const Variables value_of = [&](std::string_view name) {
    return name == "secret" ? credentials.secret : destination.parameters.at(std::string(name));
  };
  switch (auth.type) {
    case Auth::Type::none: break;
    case Auth::Type::header:
      request.headers.push_back(auth.header + ": " + expand(auth.value, value_of));
      break;
    case Auth::Type::basic:
      request.headers.push_back(basic_header(expand(auth.user, value_of), credentials.secret));
      break;
    case Auth::Type::oauth2: request.headers.push_back("Authorization: Bearer " + credentials.token); break;
    case Auth::Type::standard_webhooks: sign(request, credentials.secret, message_id); break;
  }
  return request;
}

std::string webhook_signature(const std::string& secret, const std::string& id, const std::string& timestamp,
                              std::string_view body) {
  std::string encoded = secret.substr(kSigningPrefix.size());
  encoded.append((4 - encoded.size() % 4) % 4, '=');
  const Text key = pg::from_base64(encoded);
  if (!key)
    throw Error(sqlstate::kWrongState, "the secret starts with whsec_, but the rest of it is not Base64",
                "Store it as the other end shows it.");
  return pg::to_base64(pg::hmac_sha256(*key, (id + "." + timestamp + ".").append(body)));
}

Request make_letter_request(const DestinationConfig& destination, const Credentials& credentials,
                            Letter letter) {
  const std::string id = letter.id;
  const std::string method = letter.method;
  std::string url = append_path(destination.url.value_or(""), letter.path);
  auto [headers, body] =
      wire_form(std::move(letter), destination.protocol, destination.user, credentials.secret);
  // The other protocols have the secret in a place of their own.
  Request request =
      make_request(destination, destination.protocol == Protocol::plain ? credentials : Credentials(), method,
                   std::move(url), std::move(body), id);
  std::erase_if(request.headers, [](const std::string& header) {
    return lower(std::string_view(header).substr(0, 13)) == "content-type:";
  });
  request.headers.insert(request.headers.begin(), std::make_move_iterator(headers.begin()),
                         std::make_move_iterator(headers.end()));
  return request;
}

Request make_token_request(const DestinationConfig& destination, const std::string& secret) {
  const Auth& auth = destination.definition->auth;
  Request request{
      "POST",
      destination.token_url.empty() ? destination_url(destination, auth.token_path) : destination.token_url,
      {"Accept: application/json", "Content-Type: application/x-www-form-urlencoded"},
      "grant_type=client_credentials",
      destination.timeout,
      destination.route};
  if (!destination.scope.empty()) request.body += "&scope=" + encode_for_url(destination.scope);
  if (auth.credentials_in_header)
    request.headers.push_back(basic_header(encode_for_url(destination.client_id), encode_for_url(secret)));
  else
    request.body +=
        "&client_id=" + encode_for_url(destination.client_id) + "&client_secret=" + encode_for_url(secret);
  return request;
}

std::string destination_url(const DestinationConfig& destination, const std::string& pattern) {
  return append_path(destination.url.value_or(""), expand(pattern, [&](std::string_view name) {
                       return encode_for_url(destination.parameters.at(std::string(name)));
                     }));
}

}  // namespace syncline
