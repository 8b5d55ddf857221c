// A destination's limits: any number of sliding windows, and a cap on calls in flight.
//
// The vendor counts a call at some moment between our sending it and its end, so a call occupies each window
// from when it is sent until one window after it ends. Bulk work leaves headroom in each for live changes.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "base/time.hpp"

namespace syncline {

enum class Lane { live, bulk };

struct Window {
  Duration length;
  int64_t calls;
};

struct Limits {
  std::vector<Window> windows;
  int in_flight = 1;
};

// What is left of a limit for a lane: bulk work keeps clear of the last 4%, and of at least one call.
int64_t share_of(int64_t limit, Lane lane);

class Quota {
 public:
  void set_limits(Limits limits) { limits_ = std::move(limits); }
  const Limits& limits() const { return limits_; }

  // `depth` times as many may be claimed as may be in flight; the rest then wait at the sender's gate.
  int64_t available(Lane lane, Time now, int depth = 1) const;
  // When the windows next have room; kNever if that waits for a call in flight to end.
  Time next_opening(Lane lane, Time now, int depth = 1) const;
  int64_t most_in_flight(Lane lane, Time now, int depth = 1) const;

  void start(int calls) { in_flight_ += calls; }
  void finish(int calls, Time now);
  // Calls made before this process began, oldest first.
  void remember(int64_t calls, Time ended);

  // A 429 within our limits means that something else spends the quota too. Bulk work then takes less of the
  // short windows, and of the calls in flight, and wins it back a tenth a minute.
  void yield(Time now);

  int in_flight() const { return in_flight_; }
  // How far back the ledger is needed. At least an hour, so that a limit added later starts with a history.
  Duration horizon() const;

 private:
  struct Entry {
    Time ended;
    int64_t before;  // calls that had ended before this entry's
  };

  double share(Time now) const;
  int64_t limit_for(int64_t limit, Duration window, Lane lane, Time now) const;

  double yielded_to_ = 1;
  Time yielded_at_;
  Limits limits_;
  int in_flight_ = 0;
  int64_t ended_ = 0;
  std::deque<Entry> ledger_;
};

}  // namespace syncline
