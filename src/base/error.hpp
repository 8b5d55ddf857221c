// The one exception type. It has the parts of a PostgreSQL error, so it crosses that boundary whole.
#pragma once

#include <exception>
#include <string>
#include <utility>

namespace syncline {

namespace sqlstate {
inline constexpr const char* kInvalidParameter = "22023";
inline constexpr const char* kNullNotAllowed = "22004";
inline constexpr const char* kNotSupported = "0A000";
inline constexpr const char* kUndefinedColumn = "42703";
inline constexpr const char* kUndefinedTable = "42P01";
inline constexpr const char* kUndefinedObject = "42704";
inline constexpr const char* kNoData = "P0002";
inline constexpr const char* kNoPrivilege = "42501";
inline constexpr const char* kWrongState = "55000";
inline constexpr const char* kLockNotAvailable = "55P03";
inline constexpr const char* kLimitExceeded = "54000";
inline constexpr const char* kCancelled = "57014";
inline constexpr const char* kOutOfMemory = "53200";
inline constexpr const char* kInternal = "XX000";
}  // namespace sqlstate

struct Error : std::exception {
  Error() = default;
  Error(std::string state, std::string text, std::string advice = {})
      : code(std::move(state)), message(std::move(text)), hint(std::move(advice)) {}

  const char* what() const noexcept override { return message.c_str(); }
  // Message and hint on one line, for `status` and `problems`.
  std::string summary() const { return hint.empty() ? message : message + ". " + hint; }

  std::string code;
  std::string message;
  std::string hint;
  std::string detail;
  std::string context;
};

inline Error invalid(std::string message, std::string hint = {}) {
  return {sqlstate::kInvalidParameter, std::move(message), std::move(hint)};
}

}  // namespace syncline
