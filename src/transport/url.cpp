#include "transport/url.hpp"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace syncline {
namespace {

class Url {
 public:
  bool set(CURLUPart part, const std::string& text) {
    status_ = curl_url_set(handle_.get(), part, text.c_str(),
                           lower(text).starts_with("file:") ? CURLU_ALLOW_SPACE : 0);
    return status_ == CURLUE_OK;
  }
  std::string get(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    curl_url_get(handle_.get(), part, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return text == nullptr ? "" : text;
  }
  std::string complaint() const { return curl_url_strerror(status_); }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
  CURLUcode status_ = CURLUE_OK;
};

AddressKind classify_v4(const unsigned char* bytes) {
  if (bytes[0] == 127) return AddressKind::loopback;
  return bytes[0] == 169 && bytes[1] == 254 ? AddressKind::link_local : AddressKind::ordinary;
}

AddressKind classify_v6(const in6_addr& address) {
  if (IN6_IS_ADDR_V4MAPPED(&address)) return classify_v4(&address.s6_addr[12]);
  if (IN6_IS_ADDR_LOOPBACK(&address)) return AddressKind::loopback;
  const bool ec2_metadata = std::memcmp(address.s6_addr, "\xfd\x00\x0e\xc2", 4) == 0;
  return IN6_IS_ADDR_LINKLOCAL(&address) || ec2_metadata ? AddressKind::link_local : AddressKind::ordinary;
}

}  // namespace

AddressKind classify_address(const sockaddr* address) {
  if (address->sa_family == AF_INET6)
    return classify_v6(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  if (address->sa_family != AF_INET) return AddressKind::ordinary;
  return classify_v4(
      reinterpret_cast<const unsigned char*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr));
}

AddressKind classify_host(const std::string& host) {
  if (lower(host) == "localhost") return AddressKind::loopback;
  in6_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return classify_v4(address.s6_addr);
  if (host.starts_with('[') && inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1)
    return classify_v6(address);
  return AddressKind::ordinary;
}

namespace {

// The messages never repeat the URL, which may have a password in it.
Url parse(const std::string& url, const char* example) {
  Url parsed;
  if (!parsed.set(CURLUPART_URL, url)) throw invalid("the URL is not valid: " + parsed.complaint(), example);
  const bool has_user = !parsed.get(CURLUPART_USER).empty() && parsed.get(CURLUPART_SCHEME) != "sftp";
  if (has_user || !parsed.get(CURLUPART_PASSWORD).empty())
    throw invalid("the URL has a user name or password in it",
                  "Keep credentials in a secret, and give secret_name.");
  if (classify_host(parsed.get(CURLUPART_HOST)) == AddressKind::link_local)
    throw invalid("host " + quote(parsed.get(CURLUPART_HOST)) + " is a link-local address", example);
  return parsed;
}

}  // namespace

void check_url(const std::string& url, bool allow_http) {
  const char* example = "Give the vendor's base URL, such as https://api.example.com/.";
  const Url parsed = parse(url, example);
  const std::string scheme = parsed.get(CURLUPART_SCHEME);
  const std::string host = parsed.get(CURLUPART_HOST);
  if (scheme != "http" && scheme != "https")
    throw invalid("URL scheme " + quote(scheme) + " is not supported", example);
  if (scheme == "http" && classify_host(host) != AddressKind::loopback && !allow_http)
    throw invalid("plain http to " + quote(host) + " would send the secret and personal data unencrypted",
                  R"(Use https, or set options => '{"allow_http": true}'.)");
}

void check_directory_url(const std::string& url) {
  const char* example = "Give a directory, such as file:///srv/outbound/ or sftp://user@host/inbound/.";
  const Url parsed = parse(url, example);
  const std::string scheme = parsed.get(CURLUPART_SCHEME);
  if (scheme != "file" && scheme != "sftp")
    throw invalid("files cannot be delivered by " + quote(scheme), example);
  if (url.find_first_of("?#") != std::string::npos || url_path(url).empty())
    throw invalid("the URL is not that of a directory", example);
  if (scheme == "sftp" && url_user(url).empty()) throw invalid("the URL has no user name", example);
}

std::string url_path(const std::string& url) { return parse(url, "").get(CURLUPART_PATH, CURLU_URLDECODE); }
std::string url_user(const std::string& url) { return parse(url, "").get(CURLUPART_USER, CURLU_URLDECODE); }

std::string host_pattern(const std::string& url) {
  const Url parsed = parse(url, "");
  const std::string host = replace_all(replace_all(parsed.get(CURLUPART_HOST), "[", ""), "]", "");
  const std::string port = parsed.get(CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return port.empty() ? host : "[" + host + "]:" + port;
}

std::string encode_for_url(std::string_view text) {
  if (text.empty()) return {};
  const std::unique_ptr<char, decltype(&curl_free)> encoded(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!encoded) throw std::bad_alloc();
  // A segment of dots alone would climb the path.
  return text == "." || text == ".." ? replace_all(encoded.get(), ".", "%2E") : encoded.get();
}

std::string decode_from_url(const std::string& text) {
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.c_str(), 0, &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(length)};
}

std::string append_path(const std::string& base, const std::string& path) {
  if (path.empty()) return base;
  const size_t query = std::min(base.find_first_of("?#"), base.size());
  std::string url = base.substr(0, query);
  url += url.ends_with('/') ? path : '/' + path;
  if (query < base.size() && base[query] == '?')
    url.append(1, path.find('?') == std::string::npos ? '?' : '&').append(base, query + 1);
  return url;
}

std::string follow_link(const std::string& base, const std::string& link) {
  Url from;
  Url to;
  if (!from.set(CURLUPART_URL, base) || !to.set(CURLUPART_URL, base) || !to.set(CURLUPART_URL, link))
    return {};
  if (lower(to.get(CURLUPART_HOST)) != lower(from.get(CURLUPART_HOST)) ||
      to.get(CURLUPART_PORT) != from.get(CURLUPART_PORT))
    return {};
  // A server behind a TLS proxy often writes http into its own links.
  to.set(CURLUPART_SCHEME, from.get(CURLUPART_SCHEME));
  return to.get(CURLUPART_URL);
}

}  // namespace syncline
