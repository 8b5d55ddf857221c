#include "transport/http.hpp"

#include <curl/curl.h>

#include <charconv>

namespace syncline {

void Response::add_header(std::string_view name, std::string_view value) {
  if (headers.empty()) headers.reserve(240);
  headers.append(1, '\n').append(lower(name)).append(1, ':').append(value);
}

std::string Response::header(std::string_view name) const {
  std::string_view value;
  for (std::string_view rest = headers; !name.empty() && !rest.empty();) {
    const std::string_view line = rest.substr(1, rest.find('\n', 1) - 1);
    if (line.starts_with(name) && line.substr(name.size(), 1) == ":") value = line.substr(name.size() + 1);
    rest.remove_prefix(line.size() + 1);
  }
  return std::string(value);
}

Duration bounded_wait(double seconds) {
  if (!(seconds > 0)) return Duration::zero();
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, 24.0 * 3600)));
}

std::optional<Duration> retry_after(const Response& response) {
  const std::string text = response.header("retry-after");
  if (text.empty()) return std::nullopt;

  double seconds = 0;
  const auto parsed =
      std::from_chars(text.data(), text.data() + text.size(), seconds, std::chars_format::fixed);
  if (parsed.ec != std::errc{} || parsed.ptr != text.data() + text.size()) {
    const time_t date = curl_getdate(text.c_str(), nullptr);
    if (date < 0) return std::nullopt;
    seconds =
        static_cast<double>(date) - std::chrono::duration<double>(response.ended.time_since_epoch()).count();
  }
  return bounded_wait(seconds);
}

}  // namespace syncline
