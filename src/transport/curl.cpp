#include "transport/curl.hpp"

#include <sys/socket.h>

#include "transport/url.hpp"

namespace syncline {
namespace {

const char* kind_of(CURLcode result) {
  switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST: return "DNS";
    case CURLE_COULDNT_CONNECT: return "connect";
    case CURLE_OPERATION_TIMEDOUT: return "timeout";
    case CURLE_LOGIN_DENIED: return "login";
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_PEER_FAILED_VERIFICATION: return "TLS";
    default: return "connection";
  }
}

}  // namespace

CurlList curl_list(const Names& lines) {
  CurlList list(nullptr, curl_slist_free_all);
  for (const std::string& line : lines) {
    curl_slist* longer = curl_slist_append(list.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!list) list.reset(longer);
  }
  return list;
}

Curl::Curl() {
  if (!handle_) throw std::bad_alloc();
  reset();
}

void Curl::forget_failure() {
  aborted = nullptr;
  complaint_[0] = '\0';
}

void Curl::reset() {
  curl_easy_reset(handle());
  forget_failure();
  set(CURLOPT_PROXY, "");  // not from the server's environment
  set(CURLOPT_NOPROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // or a stuck DNS lookup would hold up every other call
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_ERRORBUFFER, complaint_.data());
  set(CURLOPT_OPENSOCKETFUNCTION, on_socket);
  set(CURLOPT_OPENSOCKETDATA, this);
}

std::string Curl::describe(CURLcode result) const {
  if (aborted != nullptr) return aborted;
  return std::string(kind_of(result)) + ": " +
         (complaint_[0] != '\0' ? complaint_.data() : curl_easy_strerror(result));
}

// The address is checked here, after DNS, so that a name cannot lead where a number may not.
curl_socket_t Curl::on_socket(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) noexcept {
  if (classify_address(&address->addr) != AddressKind::link_local)
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  static_cast<Curl*>(self)->aborted = "connect: the host has a link-local address";
  return CURL_SOCKET_BAD;
}

}  // namespace syncline
