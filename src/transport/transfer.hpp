// One call as libcurl runs it. Its callbacks let no exception out.
#pragma once

#include <cstdint>

#include "transport/curl.hpp"
#include "transport/http.hpp"

namespace syncline {

class Transfer {
 public:
  void prepare(uint64_t id, Request request);
  Response finish(CURLcode result);
  CURL* handle() const { return curl_.handle(); }
  uint64_t id() const { return id_; }
  int gate() const { return request_.admission.gate; }

 private:
  void take_route(const Route& route);
  static size_t on_body(char* bytes, size_t size, size_t count, void* self) noexcept;
  static size_t on_header(char* bytes, size_t size, size_t count, void* self) noexcept;
  static int on_request(void* self, char* /*ip*/, char* /*local_ip*/, int /*port*/,
                        int /*local_port*/) noexcept;

  Curl curl_;
  Names header_lines_;
  CurlList headers_ = curl_list(header_lines_);
  std::optional<Route> route_;  // that the handle is set up for
  uint64_t id_ = 0;
  Request request_;
  Response response_;
  size_t header_bytes_ = 0;
};

}  // namespace syncline
