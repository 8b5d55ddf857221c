// Taking turns to go first, so that one with a backlog does not take all of a destination's quota.
#pragma once

#include <algorithm>
#include <iterator>
#include <random>

namespace syncline {

// Visits each item once, beginning with any. A fixed rotation could fall into step with the quota's window.
template <class Items, class Visit>
void each_in_turn(Items& items, Visit visit) {
  static std::minstd_rand random(std::random_device{}());
  if (items.empty()) return;
  const auto start = std::next(items.begin(), static_cast<ptrdiff_t>(random() % items.size()));
  std::for_each(start, items.end(), visit);
  std::for_each(items.begin(), start, visit);
}

}  // namespace syncline
