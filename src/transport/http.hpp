#pragma once

#include <map>

#include "base/file.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace syncline {

inline constexpr size_t kMaxResponseBytes = size_t{16} << 20U;

struct FileUpload {
  std::string name;  // within the request's URL, which ends in a slash
  File content;
  unsigned mode = 0;
  std::string secret;  // a password or private key
  std::string host_key;
};

// How a destination is reached. Empty means libcurl's default, or no proxy.
struct Route {
  std::string ca_file, client_cert_file, client_key_file, proxy;
  bool operator==(const Route&) const = default;
};

struct Request {
  std::string method;
  std::string url;
  Names headers;
  std::string body;
  Duration timeout = 30s;
  Route route;
  std::optional<FileUpload> file;  // in place of an HTTP call
};

struct Response {
  int status = 0;     // 0 if no whole answer came
  std::string error;  // why not
  bool sent = true;   // false only if the request certainly never left
  std::string body;
  std::map<std::string, std::string> headers;  // names in lower case
  Time started;
  Time ended;

  std::optional<int> status_if_any() const { return status == 0 ? std::nullopt : std::optional(status); }
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

// A wait that a vendor asks for, kept between none and a day.
Duration bounded_wait(double seconds);
// The wait that a Retry-After header asks for, in seconds or as a date.
std::optional<Duration> retry_after(const Response& response);

}  // namespace syncline
