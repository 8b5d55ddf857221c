// Where calls that were claimed ahead wait for one of their destination's calls in flight to end. Claiming
// many at once shares one wait for the disk among them, but they must not go on to a vendor that has begun to
// fail or slow down: the gate then turns them back.
#pragma once

#include <deque>

#include "transport/http.hpp"

namespace syncline {

class Gate {
 public:
  using Call = std::pair<uint64_t, Request>;

  static constexpr Duration kLongestWait = 250ms;

  void add(Call call, Time now);
  // The next call that may start, which then counts as in flight.
  std::optional<Call> admit();
  void note_end(const Response& response);
  // What was claimed ahead before this time is to be turned back.
  void alarm(Time at) { alarmed_at_ = at; }
  // Takes out the calls that are not to be sent after all.
  std::vector<uint64_t> turn_back(Time now);

  bool has_waiting() const { return !urgent_.empty() || !bulk_.empty(); }

 private:
  struct Waiting {
    Call call;
    Time since;
  };

  std::deque<Waiting> urgent_, bulk_;
  int in_flight_ = 0;
  int failures_ = 0;  // in a row
  Time alarmed_at_;
};

}  // namespace syncline
