// The one retry policy: for a record, and for a destination that has stopped answering.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/time.hpp"

namespace syncline {

inline constexpr Duration kLongestRetry = 2min;
inline constexpr Duration kLongestProbe = 30s;

// Doubles from 200 ms with each failure, up to `longest`, less a random part of up to a half.
Duration backoff(int failures, Duration longest);

enum class Trouble { none, outage, refused_token, throttled, misdirected };

// In trouble, a destination gets one call at a time, further and further apart, until one succeeds.
class Health {
 public:
  // `subject` names what the call was about: one record that always fails is no outage. Leave it empty
  // where the failure cannot be a record's doing.
  void failed(Trouble kind, const std::string& detail, const std::string& subject, Time started, Time now,
              std::optional<Duration> asked_wait = std::nullopt);
  // True if this ends a spell of probing long enough for records to have backed off far.
  bool succeeded(Time started);
  void restore(Trouble kind, std::string detail, Time not_before);
  // Lets the next probe go at once. A vendor's own wait still holds.
  void retry_now();

  Trouble trouble() const { return trouble_; }
  const std::string& detail() const { return detail_; }
  bool probing() const { return probes_ > 0; }
  Time not_before() const { return not_before_; }

 private:
  Trouble trouble_ = Trouble::none;
  std::string detail_;
  int failures_ = 0;
  int probes_ = 0;
  std::set<std::string> subjects_;
  Time slowed_at_;
  Time not_before_;
};

}  // namespace syncline
