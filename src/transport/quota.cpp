#include "transport/quota.hpp"

#include <algorithm>

namespace syncline {

int64_t share_of(int64_t limit, Lane lane) {
  return lane == Lane::live || limit == 1 ? limit : limit - std::max<int64_t>(1, limit / 25);
}

double Quota::share(Time now) const {
  return std::min(1.0, yielded_to_ + 0.1 * std::chrono::duration<double>(now - yielded_at_).count() / 60);
}

void Quota::yield(Time now) {
  if (now < yielded_at_ + 1s) return;  // calls that left together
  yielded_to_ = std::max(0.05, 0.7 * share(now));
  yielded_at_ = now;
}

int64_t Quota::limit_for(int64_t limit, Duration window, Lane lane, Time now) const {
  const int64_t usual = share_of(limit, lane);
  if (lane == Lane::live || window > 1min) return usual;
  return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(usual) * share(now)));
}

int64_t Quota::most_in_flight(Lane lane, Time now, int depth) const {
  return limit_for(int64_t{limits_.in_flight} * depth, {}, lane, now);
}

int64_t Quota::available(Lane lane, Time now, int depth) const {
  int64_t room = most_in_flight(lane, now, depth) - in_flight_;
  for (const Window& window : limits_.windows) {
    const auto oldest = std::partition_point(ledger_.begin(), ledger_.end(), [&](const Entry& entry) {
      return entry.ended + window.length < now;
    });
    const int64_t recent = oldest == ledger_.end() ? 0 : ended_ - oldest->before;
    room = std::min(room, limit_for(window.calls, window.length, lane, now) - in_flight_ - recent);
  }
  return std::max<int64_t>(room, 0);
}

Time Quota::next_opening(Lane lane, Time now, int depth) const {
  if (in_flight_ >= most_in_flight(lane, now, depth)) return kNever;
  Time opening = now;
  for (const Window& window : limits_.windows) {
    const int64_t may_remain = limit_for(window.calls, window.length, lane, now) - in_flight_ - 1;
    if (may_remain < 0) return kNever;
    const auto first_kept = std::partition_point(ledger_.begin(), ledger_.end(), [&](const Entry& entry) {
      return ended_ - entry.before > may_remain;
    });
    if (first_kept != ledger_.begin())
      opening = std::max(opening, std::prev(first_kept)->ended + window.length + 1us);
  }
  return opening;
}

void Quota::finish(int calls, Time now) {
  in_flight_ -= calls;
  if (!limits_.windows.empty()) remember(calls, now);
  while (!ledger_.empty() && ledger_.front().ended + horizon() < now) ledger_.pop_front();
}

void Quota::remember(int64_t calls, Time ended) {
  if (calls == 0) return;
  ledger_.push_back({ledger_.empty() ? ended : std::max(ended, ledger_.back().ended), ended_});
  ended_ += calls;
}

Duration Quota::horizon() const {
  Duration longest = 1h;
  for (const Window& window : limits_.windows) longest = std::max(longest, window.length);
  return longest;
}

}  // namespace syncline
