// Messages both ways between two processes, through shared memory. Nothing here blocks; each end sets the
// other's latch when there is more to do.
#pragma once

#include <deque>
#include <memory>

#include "base/lines.hpp"
#include "pg/value.hpp"

struct BackgroundWorkerHandle;

namespace syncline::pg {

class Channel {
 public:
  Channel();
  // Null if the end that made it has gone.
  static std::unique_ptr<Channel> join(uint32_t handle);
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  uint32_t handle() const;
  // The process that is to join. It is stopped when this end goes, even by the exit of ours, unless released.
  void bind_to(BackgroundWorkerHandle* process);
  void release();

  void send(const Lines& lines);
  void send_error(const Error& error);
  // Moves messages along. True if receive() has one, or the other end has gone.
  bool poll();
  bool all_sent() const;
  bool is_closed() const;
  // Empty if there is none yet. Throws an error that was sent.
  std::optional<Lines> receive();

 private:
  struct State;
  explicit Channel(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace syncline::pg
