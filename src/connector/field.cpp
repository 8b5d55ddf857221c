#include "connector/field.hpp"

#include <ctime>

#include "connector/template.hpp"

namespace syncline {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_alphanumeric(char c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_blank_or_control(char c) { return c >= 0 && c <= ' '; }

Converted fault(std::string why) { return {nullptr, std::move(why)}; }

Converted to_number(std::string_view text) {
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  const size_t start = digits.starts_with('-') ? 1 : 0;
  while (digits.size() > start + 1 && digits[start] == '0' && is_digit(digits[start + 1]))
    digits.erase(start, 1);
  if (digits.size() > start && digits[start] == '.') digits.insert(start, "0");
  std::optional<Json> number = try_parse_json(digits);
  return number && is_number(*number) ? Converted{std::move(*number)}
                                      : fault("is not a plain number such as 1234.5");
}

Converted to_boolean(std::string_view text) {
  const std::string word = lower(text);
  if (contains(Names{"true", "t", "yes", "y", "on", "1"}, word)) return {true};
  if (contains(Names{"false", "f", "no", "n", "off", "0"}, word)) return {false};
  return fault("is neither true nor false");
}

Converted to_date(const std::string& text) {
  // Spellings with a numeric day and month before the year are left out: 03/04/2027 has two readings.
  for (const char* format :
       {"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%b %d %Y", "%Y%m%d"}) {
    std::tm parts{};
    const char* rest = strptime(text.c_str(), format, &parts);
    if (rest == nullptr || parts.tm_year + 1900 < 1000) continue;
    const bool time_follows = (*rest == 'T' || *rest == ' ') && is_digit(rest[1]) && !text.ends_with("BC");
    const int day = parts.tm_mday;
    timegm(&parts);  // moves 30 February into March
    std::array<char, 16> iso{};
    if ((*rest == '\0' || time_follows) && parts.tm_mday == day &&
        strftime(iso.data(), iso.size(), "%F", &parts) > 0)
      return {iso.data()};
  }
  return fault("is not a date with one reading, such as 2027-03-04");
}

Converted to_email(const std::string& text) {
  const size_t at = text.find('@');
  const size_t dot = text.rfind('.');
  const bool plausible =
      at != 0 && at != std::string::npos && at == text.rfind('@') && dot != std::string::npos &&
      dot > at + 1 && dot + 1 < text.size() && text.find_first_of(",;<>") == std::string::npos &&
      text.find("..") == std::string::npos && std::none_of(text.begin(), text.end(), is_blank_or_control);
  return plausible ? Converted{text} : fault("is not an email address");
}

Converted to_url(const std::string& text) {
  const std::string folded = lower(text);
  const bool plausible = (folded.starts_with("http://") || folded.starts_with("https://")) &&
                         !text.ends_with("//") && std::none_of(text.begin(), text.end(), is_blank_or_control);
  return plausible ? Converted{text} : fault("is not an http or https URL");
}

// "Opted Out" and "opted_out" are the choice "opted-out".
std::string loosely(std::string_view text) {
  std::string result = lower(text);
  std::erase_if(result, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return result;
}

Converted to_choice(const Field& field, const std::string& text) {
  if (field.choices.empty() || contains(field.choices, text)) return {text};
  for (const std::string& choice : field.choices)
    if (loosely(choice) == loosely(text)) return {choice};
  return fault("is not one of " + join(field.choices, ", "));
}

Converted to_choices(const Field& field, const Json& items) {
  Json chosen = Json::array();
  for (const Json& item : items) {
    Converted one = convert(field, ColumnKind::text, item.is_null() ? Text() : plain_text(item));
    if (!one.fault.empty()) return one;
    if (!one.value.is_null()) chosen.push_back(std::move(one.value));
  }
  return {chosen.empty() ? Json() : std::move(chosen)};
}

// A number with no country code is taken as North American, if it can be one.
Converted to_e164(const std::string& text) {
  if (const std::string national = ten_digit_phone(text); !national.empty()) return {"+1" + national};
  std::string digits = text;
  std::erase_if(digits, [](char c) { return c == ' ' || c == '-' || c == '.'; });
  const bool foreign = digits.size() >= 8 && digits.size() <= 16 && digits[0] == '+' && digits[1] > '1' &&
                       std::all_of(digits.begin() + 1, digits.end(), is_digit);
  return foreign
             ? Converted{digits}
             : fault("is neither a US or Canadian number nor one that starts with + and its country code");
}

Converted convert_text(const Field& field, ColumnKind kind, const std::string& text) {
  const std::string& type = field.type;
  if (type == "number" || (type == "any" && kind == ColumnKind::number)) return to_number(text);
  if (type == "boolean" || (type == "any" && kind == ColumnKind::boolean)) return to_boolean(text);
  if (type == "date") return to_date(text);
  if (type == "email") return to_email(text);
  if (type == "url") return to_url(text);
  if (type == "choice" || type == "multi-choice") return to_choice(field, text);
  if (type == "e164") return to_e164(text);
  if (type == "phone") {
    const std::string digits = ten_digit_phone(text);
    return digits.empty() ? fault("is not a ten-digit US or Canadian number") : Converted{digits};
  }
  if (field.max_length > 0 && character_count(text) > field.max_length)
    return fault("is longer than " + std::to_string(field.max_length) + " characters");
  return {text};
}

// Takes the separators that word processors put in for ordinary ones.
std::string plain_separators(std::string_view typed) {
  std::string text(typed);
  for (const char* fancy :
       {"\u00A0", "\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u202A", "\u202C", "\u202D", "\u2212"})
    text = replace_all(std::move(text), fancy, " ");
  return text;
}

constexpr const char* kTooComplex = "nests 64 levels or deeper, or has over a million values";

// A value must still be readable one level down, in its record.
std::optional<Json> parse_member(const std::string& text) { return try_parse_json(text, kMaxJsonDepth - 1); }

}  // namespace

void Field::read_format(Document& document) {
  type = document.one_of(
      "type",
      {"any", "text", "date", "number", "boolean", "phone", "e164", "email", "url", "choice", "multi-choice"},
      type);
  choices = document.texts("choices", choices);
  fallback = document.text("fallback", fallback);
  check_template(document, "fallback", fallback, {"key", "key_hash"});
  if (fallback.find('|') != std::string::npos) document.refuse("fallback", "free of filters");
  max_length = static_cast<size_t>(document.number("max_length", static_cast<double>(max_length), 1, 1e7));
}

Converted convert(const Field& field, ColumnKind kind, const Text& text) {
  if (!text) return {};
  std::string content(trim(*text));
  if (kind == ColumnKind::json) {
    std::optional<Json> value = parse_member(content);
    if (!value) return fault(kTooComplex);
    if (value->is_array() && (field.type == "multi-choice" || value->empty()))
      return to_choices(field, *value);
    if (value->is_null() || (field.type == "any" && !value->is_string())) return {std::move(*value)};
    content = trim(plain_text(*value));
  }
  return content.empty() ? Converted{} : convert_text(field, kind, content);
}

Converted keep_as_is(ColumnKind kind, const Text& text) {
  if (!text || kind == ColumnKind::text) return {text ? Json(*text) : Json()};
  std::optional<Json> value = parse_member(*text);
  if (!value && kind == ColumnKind::json) return fault(kTooComplex);
  return {value ? std::move(*value) : Json(*text)};  // NaN and Infinity
}

std::string ten_digit_phone(std::string_view typed) {
  std::string digits;
  std::vector<size_t> breaks;  // how many digits came before each separator
  bool international = false;
  for (const char c : plain_separators(typed)) {
    if (is_digit(c)) {
      digits += c;
    } else if (c == '+' && digits.empty()) {
      international = true;
    } else if (is_alphanumeric(c) || std::string_view(" \t-./()").find(c) == std::string_view::npos) {
      return {};  // an extension, a second number or a remark: which phone is meant is not ours to guess
    } else {
      breaks.push_back(digits.size());
    }
  }
  const size_t prefix = digits.size() == 11 && digits[0] == '1' ? 1 : 0;
  if (digits.size() != prefix + 10 || (international && prefix == 0)) return {};
  // Another country's number with ten digits gives itself away by its grouping, as in 65 9123 4567.
  for (const size_t at : breaks)
    if (at > prefix && at != prefix + 3 && at != prefix + 6 && at != prefix + 10) return {};
  // A Chinese mobile number has eleven digits and starts with 1 too. No exchange here starts with 0 or 1.
  if (prefix == 1 && !international && digits[4] < '2') return {};
  return digits[prefix] < '2' ? "" : digits.substr(prefix);
}

}  // namespace syncline
