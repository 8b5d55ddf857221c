// A routing's code in a helper process. A handler commits together with its delivery, so it takes effect
// once.
#pragma once

#include "pg/helper.hpp"

namespace syncline {

// A helper gives back the rest of a batch after this long.
inline constexpr Duration kLongestBatch = 50ms;

// What came of one delivery. With none of the last three, its handler has run or it was not tried.
struct Handled {
  int64_t message_id = 0;
  std::optional<Error> failure;
  bool is_left_out = false;  // by its filter
  Text body;                 // to send

  Texts line() const;
  static Handled from(const Texts& line);
};

// The job names a routing, then each message with the number of its attempt. A line comes back for each that
// was tried.
void handle_for_worker(const Texts& job, const pg::Send& send);

}  // namespace syncline
