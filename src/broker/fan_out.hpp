// From a queue's new messages to their deliveries. This fixes their order.
#pragma once

#include "broker/lanes.hpp"
#include "broker/user_code.hpp"

namespace syncline {

inline constexpr size_t kLargestFanOut = 512;

// The ids of the messages taken; 0 if there were none.
struct Routed {
  int64_t first = 0;
  int64_t last = 0;
};

// Routes up to `most` arrivals from message `from` on, for about ten milliseconds.
Routed fan_out(const UserCode& code, const Queue& queue, Lanes& lanes, int64_t from,
               size_t most = kLargestFanOut);

// Where the worker may start that search. Arrivals are consumed by deleting them, and this only spares
// stepping over the deleted ones while some session's snapshot keeps them in the index: it passes an id once
// every transaction that could still commit a lower one has ended, and the search has since got beyond it.
// Within seconds of each such search comes one from the start, so nothing is lost if ids go backwards.
class ArrivalFloor {
 public:
  Time full_search_due() const { return full_search_at_; }
  // Before each search.
  int64_t begin();
  // After it.
  void end(int64_t last_taken);

 private:
  int64_t floor_ = 0;
  int64_t highest_ = 0;
  int64_t candidate_ = 0;
  uint64_t settled_by_ = 0;
  bool is_settled_ = false;
  Time full_search_at_ = kNever;
};

}  // namespace syncline
