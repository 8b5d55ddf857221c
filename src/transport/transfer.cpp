#include "transport/transfer.hpp"

#include <utility>

namespace syncline {
namespace {

constexpr size_t kMaxHeaderBytes = size_t{256} << 10U;
// Of all the answers that are coming in at once. Past it only small ones go on.
constexpr size_t kMaxBufferedBytes = size_t{64} << 20U;
constexpr size_t kSmallBytes = size_t{256} << 10U;
// For a larger body, some versions of libcurl would first wait for a "100 Continue" that may never come.
constexpr size_t kExpectsNothingUpTo = 1024;
thread_local size_t buffered = 0;

}  // namespace

void Transfer::take_route(const Route& route) {
  route_.reset();
  curl_.reset();
  curl_.set(CURLOPT_PRIVATE, this);
  curl_.set(CURLOPT_PATH_AS_IS, 1L);
  curl_.set(CURLOPT_PROTOCOLS_STR, "http,https");
  curl_.set(CURLOPT_USERAGENT, "syncline/" SYNCLINE_VERSION);
  if (!route.ca_file.empty()) curl_.set(CURLOPT_CAINFO, route.ca_file.c_str());
  if (!route.client_cert_file.empty()) curl_.set(CURLOPT_SSLCERT, route.client_cert_file.c_str());
  if (!route.client_key_file.empty()) curl_.set(CURLOPT_SSLKEY, route.client_key_file.c_str());
  if (!route.client_cert_file.empty())
    curl_.set(CURLOPT_KEYPASSWD, "");  // or OpenSSL would ask a terminal for one
  if (!route.proxy.empty()) curl_.set(CURLOPT_PROXY, route.proxy.c_str());
  curl_.set(CURLOPT_WRITEFUNCTION, on_body);
  curl_.set(CURLOPT_WRITEDATA, this);
  curl_.set(CURLOPT_HEADERFUNCTION, on_header);
  curl_.set(CURLOPT_HEADERDATA, this);
  curl_.set(CURLOPT_PREREQFUNCTION, on_request);
  curl_.set(CURLOPT_PREREQDATA, this);
  route_ = route;
}

// Each option here is set for every call, since the handle keeps those of the last one.
void Transfer::prepare(uint64_t id, Request request) {
  id_ = id;
  request_ = std::move(request);
  response_ = {.sent = false, .started = now()};
  header_bytes_ = 0;

  if (route_ != request_.route) take_route(request_.route);
  curl_.forget_failure();
  if (request_.body.size() > kExpectsNothingUpTo) request_.headers.emplace_back("Expect:");
  if (request_.headers != header_lines_) {
    headers_ = curl_list(request_.headers);
    header_lines_ = request_.headers;
  }
  curl_.set(CURLOPT_URL, request_.url.c_str());
  curl_.set(CURLOPT_TIMEOUT_MS, static_cast<long>(request_.timeout / 1ms));
  curl_.set(CURLOPT_HTTPHEADER, headers_.get());
  curl_.set(CURLOPT_CUSTOMREQUEST,
            request_.method == "GET" || request_.method == "POST" ? nullptr : request_.method.c_str());
  curl_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
  curl_.set(CURLOPT_POSTFIELDS, request_.body.data());
  // Those two state their length even if it is nothing.
  if (request_.body.empty() && request_.method != "POST" && request_.method != "PUT")
    curl_.set(CURLOPT_HTTPGET, 1L);
}

Response Transfer::finish(CURLcode result) {
  response_.ended = now();
  long status = 0;
  curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
  if (result == CURLE_OK && status != 0)
    response_.status = static_cast<int>(status);
  else
    response_.error = curl_.describe(result);
  request_ = {};
  buffered -= response_.body.size();
  if (result != CURLE_OK) std::string().swap(response_.body);
  return std::move(response_);
}

size_t Transfer::on_body(char* bytes, size_t size, size_t count, void* self) noexcept {
  auto& transfer = *static_cast<Transfer*>(self);
  if (transfer.response_.body.size() + size * count > kMaxResponseBytes) {
    transfer.curl_.aborted = "response: the body is over 16 MB";
    return 0;
  }
  if (buffered > kMaxBufferedBytes && transfer.response_.body.size() > kSmallBytes) {
    transfer.curl_.aborted = "response: answers of over 64 MB came at once";
    return 0;
  }
  try {
    transfer.response_.body.append(bytes, size * count);
    buffered += size * count;
    return size * count;
  } catch (...) {
    return 0;
  }
}

size_t Transfer::on_header(char* bytes, size_t size, size_t count, void* self) noexcept {
  auto& transfer = *static_cast<Transfer*>(self);
  const std::string_view line(bytes, size * count);
  if ((transfer.header_bytes_ += line.size()) > kMaxHeaderBytes) {
    transfer.curl_.aborted = "response: the headers are over 256 kB";
    return 0;
  }
  try {
    if (const size_t colon = line.find(':'); colon != std::string_view::npos)
      transfer.response_.add_header(line.substr(0, colon), trim(line.substr(colon + 1)));
    return line.size();
  } catch (...) {
    return 0;
  }
}

// libcurl repeats a request by itself when a reused connection closes unanswered. The first may have been
// applied, and the second would be outside the quota, so the repeat is stopped and the outcome left unknown.
int Transfer::on_request(void* self, char* /*ip*/, char* /*local_ip*/, int /*port*/,
                         int /*local_port*/) noexcept {
  auto& transfer = *static_cast<Transfer*>(self);
  if (!std::exchange(transfer.response_.sent, true)) return CURL_PREREQFUNC_OK;
  transfer.curl_.aborted = "connection: closed before an answer came";
  return CURL_PREREQFUNC_ABORT;
}

}  // namespace syncline
