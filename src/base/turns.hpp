// Taking turns to go first, so that one with a backlog does not take all of a destination's quota.
#pragma once

#include <algorithm>
#include <iterator>

namespace syncline {

// Visits each item once, beginning with number `first` and wrapping round.
template <class Items, class Visit>
void each_from(Items& items, size_t first, Visit visit) {
  if (items.empty()) return;
  const auto start = std::next(items.begin(), static_cast<ptrdiff_t>(first % items.size()));
  std::for_each(start, items.end(), visit);
  std::for_each(items.begin(), start, visit);
}

}  // namespace syncline
