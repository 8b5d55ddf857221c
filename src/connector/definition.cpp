// What a definition says about an answer. Reading the definition itself is in definition_reader.cpp.
#include "connector/definition.hpp"

#include <charconv>

#include "connector/template.hpp"

namespace syncline {
namespace {

bool matches(const OutcomeRule& rule, const Response& response) {
  return contains(rule.statuses, response.status) &&
         response.body.find(rule.body_contains) != std::string::npos &&
         (!rule.at || at_pointer(try_parse_json(response.body).value_or(Json()), *rule.at) == rule.equals);
}

std::optional<double> number_in(const Response& response, const std::string& header) {
  const std::string text = response.header(header);
  double value = 0;
  const bool parsed =
      std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ec ==
      std::errc{};
  return parsed && value >= 0 && value < 1e15 ? std::optional(value) : std::nullopt;
}

}  // namespace

bool Definition::removes_by_id() const {
  return remove && (mentions(remove->path, "id") || mentions(remove->body, "id"));
}

RateHint Definition::rate_hint(const Response& response) const {
  RateHint hint;
  if (const auto remaining = number_in(response, rate_headers.remaining))
    hint.remaining = static_cast<int64_t>(*remaining);
  if (auto seconds = number_in(response, rate_headers.reset)) {
    if (rate_headers.reset_is == "milliseconds") *seconds /= 1000;
    if (rate_headers.reset_is == "epoch")
      *seconds -= std::chrono::duration<double>(response.ended.time_since_epoch()).count();
    hint.reset = bounded_wait(*seconds);
  }
  return hint;
}

const Field* Definition::standard_field(const std::string& name) const {
  const auto found =
      std::find_if(fields.begin(), fields.end(), [&](const Field& field) { return field.name == name; });
  return found == fields.end() ? nullptr : &*found;
}

const Field* Definition::unique_field() const {
  const auto found = std::find_if(fields.begin(), fields.end(), std::mem_fn(&Field::unique));
  return found == fields.end() ? nullptr : &*found;
}

Outcome Definition::outcome_of(const Response& response) const {
  const int status = response.status;
  for (const OutcomeRule& rule : outcomes)
    if (matches(rule, response)) return rule.outcome;
  if (status < 200 || status >= 500 || status == 408 || status == 423 || status == 425) return Outcome::retry;
  if (status < 300) return Outcome::ok;
  if (status < 400 || status == 407 || status == 421) return Outcome::misdirected;
  if (status == 401 || status == 402 || status == 403) return Outcome::auth;
  if (status == 404 || status == 410) return Outcome::missing;
  return status == 429 ? Outcome::throttled : Outcome::invalid;
}

}  // namespace syncline
