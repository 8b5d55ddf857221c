#pragma once

#include <climits>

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

// How a call takes its turn among its destination's; see Gate.
struct Admission {
  int gate = 0;
  int most_in_flight = INT_MAX;
  bool is_bulk = false;
  bool is_ahead = false;  // so it may be turned back
  Time heard_until;       // whoever claimed it knew of the answers that had come by then
};

struct Request {
  std::string method;
  std::string url;
  Names headers;
  std::string body;
  Duration timeout = 30s;
  Route route;
  std::optional<FileUpload> file;  // in place of an HTTP call
  Admission admission;
};

struct Response {
  int status = 0;     // 0 if no whole answer came
  std::string error;  // why not
  bool sent = true;   // false only if the request certainly never left
  std::string body;
  std::string headers;  // "\nname:value" for each, with the name in lower case
  Time started;
  Time ended;
  bool turned_back = false;  // at the gate, so nothing was tried

  std::optional<int> status_if_any() const { return status == 0 ? std::nullopt : std::optional(status); }
  void add_header(std::string_view name, std::string_view value);
  // The last of that name, which is given in lower case. Empty if there is none.
  std::string header(std::string_view name) const;
};

// A wait that a vendor asks for, kept between none and a day.
Duration bounded_wait(double seconds);
// The wait that a Retry-After header asks for, in seconds or as a date.
std::optional<Duration> retry_after(const Response& response);

}  // namespace syncline
