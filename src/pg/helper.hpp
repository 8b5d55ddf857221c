// A process of its own for one long job, so that the worker stays free for live changes and other syncs.
#pragma once

#include <functional>
#include <memory>

#include "base/lines.hpp"
#include "pg/value.hpp"

namespace syncline::pg {

// The worker's end. The process starts once there is a slot for it, and is stopped when this goes.
class Helper {
 public:
  explicit Helper(const Texts& job);
  ~Helper();
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  // kAlways if take() has something. It never throws, and needs no transaction.
  Time due() const;
  // The next of the job's results, or its error. Empty if there is none yet, or the job is done.
  Lines take();
  bool done() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The helper's end. Sending waits for the worker to make room, so it belongs outside transactions.
using Send = std::function<void(const Lines&)>;
void serve_as_helper(uintptr_t segment, void (*work)(const Texts& job, const Send& send));

}  // namespace syncline::pg
