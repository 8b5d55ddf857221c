#include "connector/template.hpp"

namespace syncline {

Json fill(const Json& pattern, const Variables& value_of) {
  if (pattern.is_string()) return expand(pattern.get_ref<const std::string&>(), value_of);
  if (!pattern.is_structured()) return pattern;
  Json filled = pattern.is_object() ? Json::object() : Json::array();
  for (auto item = pattern.begin(); item != pattern.end(); ++item) {
    if (pattern.is_object())
      filled[expand(item.key(), value_of)] = fill(*item, value_of);
    else
      filled.push_back(fill(*item, value_of));
  }
  return filled;
}

Names variable_parts(std::string_view variable) {
  Names parts;
  for (size_t bar = 0; bar != std::string_view::npos; variable.remove_prefix(bar + 1))
    parts.emplace_back(variable.substr(0, bar = variable.find('|')));
  return parts;
}

bool mentions(const Json& pattern, std::string_view name) {
  bool found = false;
  fill(pattern, [&](std::string_view variable) {
    found = found || variable_parts(variable)[0] == name;
    return std::string();
  });
  return found;
}

void check_template(const Document& document, const std::string& name, const Json& pattern,
                    const Names& allowed) {
  fill(pattern, [&](std::string_view variable) {
    const Names parts = variable_parts(variable);
    if (!contains(allowed, parts[0]))
      document.refuse(name, allowed.empty() ? "free of {variables}"
                                            : "free of variables other than {" + join(allowed, "}, {") + "}");
    for (size_t i = 1; i < parts.size(); ++i)
      if (!contains(allowed, "key") && !contains(allowed, "key_name"))
        document.refuse(name, "free of filters");
      else if (parts[i] != "lower" && parts[i] != "md5")
        document.refuse(name, "free of filters other than lower and md5");
    return std::string();
  });
}

}  // namespace syncline
