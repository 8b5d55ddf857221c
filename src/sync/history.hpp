// Applying a destination's retention to its calls. Each record's last call outlives it.
#pragma once

#include "base/time.hpp"

namespace syncline {

class HistoryPruner {
 public:
  // Removes some of what is older than the cutoff. True if there is more.
  bool prune(int destination_id, Time cutoff);

 private:
  // The index keeps the entries of removed calls while a session holds a snapshot, so it is read on from
  // here.
  Time reached_;
  Time start_over_at_;  // for calls that took longer than the retention, and slices that were rolled back
};

}  // namespace syncline
