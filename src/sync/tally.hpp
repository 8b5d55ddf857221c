// Running counts of a sync's records by state, so that `status` need not count them. Changes are appended to
// syncline.tally rather than made in place: a row updated by every transaction would leave a long chain
// behind any session's snapshot.
#pragma once

#include <array>

#include "pg/value.hpp"

namespace syncline {

class Tally {
 public:
  // `record` is a row of syncline.record; `run` is its run if that is the open one, or else 0.
  void count(const pg::Row& record, int64_t run, int sign);
  void save(int sync_id);

 private:
  struct Counts {
    int64_t run = 0;
    std::array<int64_t, 4> by_state{};
    Time since = kNever;
  };

  Counts settled_, open_;
};

}  // namespace syncline
