// From a queue's new messages to their deliveries. This fixes their order.
#pragma once

#include "broker/lanes.hpp"
#include "broker/user_code.hpp"

namespace syncline {

// Routes the first arrivals from message `from` on, for about ten milliseconds. Returns the last that it
// took, or 0.
int64_t fan_out(const UserCode& code, const Queue& queue, Lanes& lanes, int64_t from);

// Where the worker may start that search. Arrivals are consumed by deleting them, and this only spares
// stepping over the deleted ones while some session's snapshot keeps them in the index: it passes an id once
// every transaction that could still commit a lower one has ended, and the search has since got beyond it.
class ArrivalFloor {
 public:
  // Before each search.
  int64_t begin();
  // After it, with what it returned.
  void end(int64_t last_taken);

 private:
  int64_t floor_ = 0;
  int64_t highest_ = 0;
  int64_t candidate_ = 0;
  uint64_t settled_by_ = 0;
  bool is_settled_ = false;
};

}  // namespace syncline
