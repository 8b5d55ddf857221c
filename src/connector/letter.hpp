// A message on the wire, both ways: its limits, its headers and its SOAP envelope.
#pragma once

#include "connector/definition.hpp"

namespace syncline {

inline constexpr size_t kMaxBodyBytes = size_t{16} << 20U;

// plain: as the connector authenticates. listener: with From and Password headers. soap: with a
// UsernameToken.
enum class Protocol { plain, listener, soap };

struct Letter {
  std::string alias;  // empty for a ping
  std::string id;
  std::string body;
  std::string partition_key;
  std::string in_reply_to;
  std::string method = "POST";
  std::string path;
  std::string content_type;  // empty: by the body's first character
};

void check_body_size(size_t bytes);
const char* content_type_of(std::string_view body);

// The request's own headers and body. `user` is our name at the other end.
std::pair<Names, std::string> wire_form(Letter letter, Protocol protocol, const std::string& user,
                                        const std::string& secret);

struct SoapEnvelope {
  bool is_1_2 = false;
  std::string body;
  Text user, password, action, id, relates_to;
  Text fault;  // its code and reason
  bool is_senders_fault = false;
};
// Empty if the XML is something else.
std::optional<SoapEnvelope> open_soap(std::string_view xml);
std::string wrap_soap(const std::string& headers, std::string_view body, bool is_1_2);
std::string soap_fault(bool is_senders, const std::string& reason, bool is_1_2);

// Takes an answer out of its envelope, and corrects an outcome that its status alone gets wrong.
Outcome open_answer(Response& response, Outcome by_status, Protocol protocol);

}  // namespace syncline
