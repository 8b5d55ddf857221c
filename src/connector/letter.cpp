#include "connector/letter.hpp"

#include "base/charset.hpp"
#include "base/error.hpp"
#include "base/xml.hpp"
#include "transport/url.hpp"

namespace syncline {
namespace {

constexpr const char* kSoap11 = "http://schemas.xmlsoap.org/soap/envelope/";
constexpr const char* kSoap12 = "http://www.w3.org/2003/05/soap-envelope";
constexpr const char* kSecurity =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
constexpr const char* kPasswordText =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordText";

Text text_of(const XmlElement& element) { return element ? Text(trim(element.text())) : Text(); }

std::string username_token(const std::string& user, const std::string& password) {
  return std::string(R"(<wsse:Security soap:mustUnderstand="1" xmlns:wsse=")") + kSecurity +
         "\"><wsse:UsernameToken><wsse:Username>" + escape_xml(user) +
         "</wsse:Username><wsse:Password Type=\"" + kPasswordText + "\">" + escape_xml(password) +
         "</wsse:Password></wsse:UsernameToken></wsse:Security>";
}

}  // namespace

void check_body_size(size_t bytes) {
  if (bytes > kMaxBodyBytes)
    throw Error(sqlstate::kLimitExceeded, "the body is over 16 MB", "Split it into several messages.");
}

const char* content_type_of(std::string_view body) {
  body = trim(body);
  if (body.starts_with('{') || body.starts_with('[')) return "application/json";
  return looks_like_xml(body) ? "application/xml; charset=utf-8" : "text/plain; charset=utf-8";
}

std::pair<Names, std::string> wire_form(Letter letter, Protocol protocol, const std::string& user,
                                        const std::string& secret) {
  Names headers{letter.alias.empty() ? "OperationType: ping" : "OperationName: " + letter.alias,
                "ExternalMessageID: " + letter.id};
  if (!letter.partition_key.empty()) headers.push_back("SubQueue: " + encode_for_url(letter.partition_key));
  if (!letter.in_reply_to.empty()) headers.push_back("InReplyTo: " + encode_for_url(letter.in_reply_to));
  if (!user.empty() && protocol != Protocol::soap) headers.push_back("From: " + user);
  if (!secret.empty() && protocol == Protocol::listener) headers.push_back("Password: " + secret);
  if (protocol == Protocol::soap) {
    headers.push_back("SOAPAction: \"" + letter.alias + "\"");
    letter.body = wrap_soap(secret.empty() ? "" : username_token(user, secret),
                            letter.alias.empty() ? "" : XmlDocument(letter.body).root().serialized(), false);
    if (letter.content_type.empty()) letter.content_type = "text/xml; charset=utf-8";
  }
  headers.push_back("Content-Type: " +
                    (letter.content_type.empty() ? content_type_of(letter.body) : letter.content_type));
  return {std::move(headers), std::move(letter.body)};
}

std::optional<SoapEnvelope> open_soap(std::string_view xml) {
  if (xml.find(kSoap11) == std::string_view::npos && xml.find(kSoap12) == std::string_view::npos)
    return std::nullopt;
  const XmlDocument document(xml);
  const XmlElement root = document.root();
  if (root.name() != "Envelope" || (root.space() != kSoap11 && root.space() != kSoap12)) return std::nullopt;
  const XmlElement header = root.child("Header");
  const XmlElement token = header.child("Security").child("UsernameToken");
  const XmlElement content = root.child("Body").child();
  if (!root.child("Body") || content.next())
    throw Error("2200M", "the SOAP envelope must have a Body with one element in it");
  if (token.child("Password").attribute("Type").ends_with("#PasswordDigest"))
    throw Error("28000", "a password digest cannot be checked, since passwords are stored hashed",
                "Send PasswordText, over TLS.");
  SoapEnvelope envelope{root.space() == kSoap12,           content.serialized(),
                        text_of(token.child("Username")),  text_of(token.child("Password")),
                        text_of(header.child("Action")),   text_of(header.child("MessageID")),
                        text_of(header.child("RelatesTo"))};
  if (content.name() != "Fault" || content.space() != root.space()) return envelope;
  const std::string code =
      text_of(envelope.is_1_2 ? content.child("Code").child("Value") : content.child("faultcode"))
          .value_or("");
  envelope.fault =
      code + ": " + text_of(content.child(envelope.is_1_2 ? "Reason" : "faultstring")).value_or("");
  envelope.is_senders_fault =
      code.find("Server") == std::string::npos && code.find("Receiver") == std::string::npos;
  return envelope;
}

std::string wrap_soap(const std::string& headers, std::string_view body, bool is_1_2) {
  return std::string(R"(<?xml version="1.0" encoding="UTF-8"?><soap:Envelope xmlns:soap=")") +
         (is_1_2 ? kSoap12 : kSoap11) + "\">" +
         (headers.empty() ? "" : "<soap:Header>" + headers + "</soap:Header>") + "<soap:Body>" +
         std::string(body) + "</soap:Body></soap:Envelope>";
}

std::string soap_fault(bool is_senders, const std::string& reason, bool is_1_2) {
  const std::string parts =
      is_1_2 ? std::string("<soap:Code><soap:Value>soap:") + (is_senders ? "Sender" : "Receiver") +
                   R"(</soap:Value></soap:Code><soap:Reason><soap:Text xml:lang="en">)" + escape_xml(reason) +
                   "</soap:Text></soap:Reason>"
             : std::string("<faultcode>soap:") + (is_senders ? "Client" : "Server") +
                   "</faultcode><faultstring>" + escape_xml(reason) + "</faultstring>";
  return wrap_soap("", "<soap:Fault>" + parts + "</soap:Fault>", is_1_2);
}

Outcome open_answer(Response& response, Outcome by_status, Protocol protocol) {
  // One alias or path may be unknown there while the others work, so this is not the destination's matter.
  if (response.status == 404 || response.status == 405 || response.status == 410) return Outcome::invalid;
  const bool is_soap = protocol == Protocol::soap && !trim(response.body).empty();
  if ((by_status != Outcome::ok && response.status != 500) ||
      (!is_soap && response.body.find("<IBResponse") == std::string::npos))
    return by_status;
  try {
    response.body = decode_body(response.body, response.header("content-type"));
    response.add_header("content-type", "text/xml; charset=utf-8");
    if (!looks_like_xml(response.body)) return by_status;
    if (std::optional<SoapEnvelope> envelope = is_soap ? open_soap(response.body) : std::nullopt) {
      response.body = std::move(envelope->body);
      if (envelope->fault && envelope->fault->find("FailedAuthentication") != std::string::npos)
        return Outcome::auth;
      if (envelope->fault) return envelope->is_senders_fault ? Outcome::invalid : Outcome::retry;
    }
    // The broker's HTTP listener answers 200 to nearly everything.
    if (response.body.find("IBResponse") == std::string::npos) return by_status;
    const XmlDocument document(response.body);
    return document.root().name() == "IBResponse" && lower(document.root().attribute("type")) == "error"
               ? Outcome::invalid
               : by_status;
  } catch (const Error&) {
    return Outcome::retry;
  }
}

}  // namespace syncline
