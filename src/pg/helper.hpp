// A process of its own for long jobs, so that the worker stays free for live changes and other syncs.
#pragma once

#include <functional>

#include "pg/channel.hpp"

namespace syncline::pg {

// The worker's end. The process starts once there is a slot for it, and is stopped when this goes.
class Helper {
 public:
  // One slot is kept for urgent jobs.
  explicit Helper(const Texts& job, bool is_urgent = false);
  ~Helper();
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  // kAlways if take() has something. It never throws, and needs no transaction.
  Time due() const;
  // The next of the job's results, or its error. Empty if there is none yet, or the job is done.
  Lines take();
  bool done() const { return done_; }
  // Once the last is done.
  void give(const Texts& job);

 private:
  void start() const;

  const std::pair<bool, uint64_t> ticket_;  // whether it can wait, and when it came
  bool done_ = false;
  mutable Texts job_;  // until the process starts
  mutable Time asked_ = now();
  mutable std::optional<Channel> channel_;
  mutable bool started_ = false;
  mutable std::optional<Error> failure_;
};

// The helper's end. Sending waits for the worker to make room, so it belongs outside transactions.
using Send = std::function<void(const Lines&)>;
void serve_as_helper(uint32_t channel, void (*work)(const Texts& job, const Send& send));

}  // namespace syncline::pg
