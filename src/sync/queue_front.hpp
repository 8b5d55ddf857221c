// Where a queue of records begins. While any session holds a snapshot, as `wait` does, the queue's index
// keeps the entries of all that have left it, and stepping over them each time is quadratic.
#pragma once

#include <optional>
#include <set>

#include "base/text.hpp"
#include "base/time.hpp"

namespace syncline {

// due_at and key.
using Place = std::pair<Time, std::string>;

struct QueueFront {
  // Nothing comes before it but those `ahead`. Empty if it is not known.
  std::optional<Place> head;
  // Fetched by key, so that the few that rejoin at the front do not take the head back over all that has
  // left.
  std::set<Place> ahead;

  void join(Time due_at, const std::string& key) {
    if (!head || due_at > head->first) return;
    // The index sorts keys in the database's encoding, which only for ASCII is sure to agree with UTF-8.
    if (due_at == head->first && !(is_ascii(key) && is_ascii(head->second))) return go_back_to(due_at);
    if (Place place(due_at, key); place < *head) ahead.insert(std::move(place));
    if (ahead.size() > kMostAhead) go_back_to(ahead.begin()->first);
  }

 private:
  static constexpr size_t kMostAhead = 256;

  void go_back_to(Time due_at) {
    head = Place(due_at, "");
    ahead.erase(ahead.lower_bound(*head), ahead.end());
  }
};

}  // namespace syncline
