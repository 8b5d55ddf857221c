#pragma once

#include "base/text.hpp"

namespace syncline {

// An HTTP body as UTF-8, with no byte order mark. Its encoding is the one that a mark, its Content-Type or
// its XML declaration states, or else UTF-8. Throws if it is not text in that encoding.
std::string decode_body(std::string_view bytes, const std::string& content_type);

// A parameter of a header such as Content-Type, without its quotes; empty if there is none.
std::string header_parameter(std::string_view header, const std::string& name);

}  // namespace syncline
