// Local handlers, in a helper process. Each commits together with its delivery, so it takes effect once.
#pragma once

#include "pg/helper.hpp"

namespace syncline {

// A helper gives back the rest of a batch after this long.
inline constexpr Duration kLongestBatch = 50ms;

// The job names a routing, then each message with the number of its attempt. A line comes back for each
// that was tried: its id and, if it failed, the error's code and text.
void handle_for_worker(const Texts& job, const pg::Send& send);

}  // namespace syncline
