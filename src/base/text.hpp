// Small string helpers. Every std::string in syncline is UTF-8; pg/ converts at the boundary.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace syncline {

using Text = std::optional<std::string>;  // a SQL text, which may be null
using Texts = std::vector<Text>;
using Names = std::vector<std::string>;

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string join(const Names& parts, std::string_view separator);
std::string replace_all(std::string text, std::string_view from, std::string_view to);
size_t character_count(std::string_view text);
// At most `bytes` bytes, cut between characters, with "..." where something was dropped.
std::string shorten(std::string_view text, size_t bytes);
// The text in double quotes, shortened, for a message.
std::string quote(std::string_view text);
// Replaces each {name} in the pattern. What is put in is not scanned again.
std::string expand(std::string_view pattern, const std::function<std::string(std::string_view)>& value_of);

template <class Range, class Item>
bool contains(const Range& range, const Item& item) {
  return std::find(std::begin(range), std::end(range), item) != std::end(range);
}

inline Texts to_texts(const Names& names) { return {names.begin(), names.end()}; }

bool is_ascii(std::string_view text);
bool has_control(std::string_view text);

}  // namespace syncline
