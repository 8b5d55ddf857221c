// Rows of text as bytes, for temporary files and for queues between processes.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/text.hpp"

namespace syncline {

using Lines = std::vector<Texts>;

inline void pack(const Texts& line, std::string& bytes) {
  const auto add_length = [&](int32_t length) {
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length);
  };
  add_length(static_cast<int32_t>(line.size()));
  for (const Text& text : line) {
    add_length(text ? static_cast<int32_t>(text->size()) : -1);
    if (text) bytes += *text;
  }
}

// Takes one line off the front of what pack() wrote.
inline Texts unpack_line(std::string_view& bytes) {
  const auto take = [&](size_t length) {
    const std::string_view taken = bytes.substr(0, length);
    bytes = bytes.substr(length);  // throws if it is short
    return taken;
  };
  const auto take_length = [&] {
    int32_t length = 0;
    memcpy(&length, take(sizeof length).data(), sizeof length);
    return length;
  };
  Texts line(take_length());
  for (Text& text : line)
    if (const int32_t length = take_length(); length >= 0) text = take(length);
  return line;
}

}  // namespace syncline
