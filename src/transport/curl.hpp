// A libcurl handle with the settings that every call of ours has.
#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>
#include <stdexcept>

#include "base/text.hpp"

namespace syncline {

using CurlList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;
CurlList curl_list(const Names& lines);

class Curl {
 public:
  Curl();
  Curl(const Curl&) = delete;
  Curl& operator=(const Curl&) = delete;

  // Back to the common settings; connections stay open.
  void reset();
  void forget_failure();
  CURL* handle() const { return handle_.get(); }
  std::string describe(CURLcode result) const;

  template <class T>
  void set(CURLoption option, T value) {
    if (const CURLcode result = curl_easy_setopt(handle(), option, value); result != CURLE_OK)
      throw std::runtime_error(curl_easy_strerror(result));
  }

  const char* aborted = nullptr;  // why one of our callbacks ended the call

  // libcurl asks this for a socket to each address that a name has resolved to.
  static curl_socket_t on_socket(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) noexcept;

 private:
  std::array<char, CURL_ERROR_SIZE> complaint_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace syncline
