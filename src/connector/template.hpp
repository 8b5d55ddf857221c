// Templates: text with {variables}, each perhaps with filters, as in {key|lower|md5}.
#pragma once

#include "base/json.hpp"

namespace syncline {

// Gets what stood between the braces.
using Variables = std::function<std::string(std::string_view)>;

// Every string in it is a template. The values stay text, whatever they hold, since the JSON is written
// later.
Json fill(const Json& pattern, const Variables& value_of);

// Refuses the document's key `name` if its value has a variable that is not allowed, or an unknown filter.
void check_template(const Document& document, const std::string& name, const Json& pattern,
                    const Names& allowed);

bool mentions(const Json& pattern, std::string_view name);

// Splits {key|lower} into its name and filters.
Names variable_parts(std::string_view variable);

}  // namespace syncline
