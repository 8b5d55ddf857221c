#include "base/charset.hpp"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <memory>

#include "base/error.hpp"

namespace syncline {
namespace {

constexpr size_t kLongestDeclaration = 200;

std::string declared_encoding(std::string_view bytes) {
  bytes = trim(bytes.substr(0, kLongestDeclaration));
  return bytes.starts_with("<?xml") ? header_parameter(bytes.substr(0, bytes.find("?>")), "encoding") : "";
}

std::string stated_encoding(std::string_view bytes, const std::string& content_type) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  if (bytes.starts_with("\xEF\xBB\xBF")) return "UTF-8";
  std::string name = header_parameter(content_type, "charset");
  if (name.empty()) name = declared_encoding(bytes);
  // A serializer that wrote to a string often declares UTF-16, which these single bytes are not.
  const bool is_narrow = bytes.find('\0') == std::string_view::npos;
  return name.empty() || (is_narrow && lower(name) == "utf-16") ? "UTF-8" : name;
}

}  // namespace

std::string header_parameter(std::string_view header, const std::string& name) {
  const size_t at = lower(header).find(name + "=");
  if (at == std::string::npos) return {};
  header = trim(header.substr(at + name.size() + 1));
  const bool quoted = header.starts_with('"') || header.starts_with('\'');
  return std::string(quoted ? header.substr(1, header.find(header[0], 1) - 1)
                            : header.substr(0, header.find_first_of("; ")));
}

std::string decode_body(std::string_view bytes, const std::string& content_type) {
  const std::string encoding = stated_encoding(bytes, content_type);
  // After a slash iconv would take instructions, such as to drop what it cannot convert.
  iconv_t opened = iconv_open("UTF-8", encoding.substr(0, encoding.find('/')).c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw Error("22021", "the encoding " + quote(encoding) + " is unknown");
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);
  std::string text;
  char* in = const_cast<char*>(bytes.data());
  for (size_t left = bytes.size(); left > 0;) {
    const size_t done = text.size();
    size_t room = left + 8;
    text.resize(done + room);
    char* out = &text[done];
    if (iconv(opened, &in, &left, &out, &room) == SIZE_MAX && errno != E2BIG)
      throw Error("22021", "the body is not " + encoding + " at byte " + std::to_string(bytes.size() - left),
                  "State its charset in Content-Type.");
    text.resize(text.size() - room);
  }
  if (text.find('\0') != std::string::npos) throw Error("22021", "the body is not text: it has a zero byte");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  // Or it would mislead whoever reads the text next.
  if (const std::string declared = declared_encoding(text); !declared.empty() && lower(declared) != "utf-8")
    text.replace(text.find(declared, lower(text.substr(0, kLongestDeclaration)).find("encoding=") + 9),
                 declared.size(), "UTF-8");
  return text;
}

}  // namespace syncline
