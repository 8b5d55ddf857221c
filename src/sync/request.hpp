// From a decision to the exact request, for the worker to send or a user to look at.
#pragma once

#include "sync/binding.hpp"

namespace syncline {

// Of a Standard Webhooks key.
inline constexpr std::string_view kSigningPrefix = "whsec_";
inline bool is_signing_key(const std::string& secret) { return secret.starts_with(kSigningPrefix); }

// One record's part in a call.
struct Draft {
  const Endpoint* endpoint = nullptr;
  std::string path;
  std::string body;
};

// `version` is when this payload was first tried; it stays the same across retries.
Draft draft_call(const Binding& binding, const std::string& key, const Remote& remote, const Action& action,
                 Time version);

// A batch's body is `before`, its records with commas between, and `after`.
struct Envelope {
  std::string before, after;
};
Envelope envelope_for(const Binding& binding, const Endpoint& endpoint);

struct Credentials {
  std::string secret;
  std::string token;  // from OAuth
};

// `message_id` goes into a signature.
Request make_request(const DestinationConfig& destination, const Credentials& credentials,
                     const std::string& method, std::string url, std::string body,
                     const std::string& message_id);
Request make_letter_request(const DestinationConfig& destination, const Credentials& credentials,
                            Letter letter);
// The Standard Webhooks signature, without its version.
std::string webhook_signature(const std::string& secret, const std::string& id, const std::string& timestamp,
                              std::string_view body);
Request make_token_request(const DestinationConfig& destination, const std::string& secret);
// A path that has only the destination's parameters in it.
std::string destination_url(const DestinationConfig& destination, const std::string& pattern);

}  // namespace syncline
