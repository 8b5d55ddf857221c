// Makes HTTP calls on a thread of its own, which never touches PostgreSQL.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "transport/http.hpp"

namespace syncline {

class Sender {
 public:
  using Outgoing = std::vector<std::pair<uint64_t, Request>>;
  using Finished = std::vector<std::pair<uint64_t, Response>>;

  explicit Sender(int max_connections);
  // Abandons the calls in flight and joins the thread.
  ~Sender();
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;

  // Starts each call as soon as its gate admits it. The caller keeps those within max_connections.
  void submit(Outgoing calls);
  // Turns back the calls that were claimed ahead and have not started.
  void recall();
  // Throws if the thread has died.
  Finished collect();
  // Readable when there is something to collect.
  int descriptor() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace syncline
