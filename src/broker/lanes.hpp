// Deliveries and their order. Only the holder of the queue's lock uses this.
//
// A lane is one routing's deliveries with one partition key, numbered as they join it. Only its first
// unfinished delivery can have a row in syncline.turn, so what waits behind that one costs the worker
// nothing.
#pragma once

#include "broker/message.hpp"

namespace syncline {

// The numbers are stored; syncline._status_name() has them too.
enum class Status { fresh, working, done, retry, timeout, error, edited, cancelled, hold };

// The lists that a routing's turns are in.
enum class Line { live, bulk, future };

struct Delivery {
  int64_t message_id = 0;
  int routing_id = 0;
  Status status = Status::fresh;
  bool bulk = false;
  bool first = false;  // nothing unfinished is ahead of it
  bool stuck = false;  // needs a person; indexed in place of the status, so that other updates touch no index
  bool unfiltered = false;  // its filter failed or is slow, and is run just before it is sent
  int attempts = 0;
  std::optional<int64_t> position;  // null: in no lane
  std::optional<Time> due_at;       // of its turn, if it has one
  Time updated_at;
  std::string partition_key;
  std::optional<int> last_status;
  Text error, edited, sent, response;

  pg::Stored stored;

  template <class Visit>
  auto columns(Visit visit) {
    return visit(message_id, routing_id, status, bulk, first, stuck, unfiltered, attempts, position, due_at,
                 updated_at, partition_key, last_status, error, edited, sent, response);
  }

  // With the edited body, if it has one.
  Message message(Messages& messages) const {
    Message message = messages.get(message_id);
    if (edited) message.body = *edited;
    return message;
  }
  Line line() const { return status == Status::hold ? Line::future : bulk ? Line::bulk : Line::live; }
};

struct Turn {
  Time due_at;
  int64_t message_id;
};

class Lanes {
 public:
  using Listener = std::function<void(int routing_id, Line line, Time due)>;

  // The listener hears of every new turn.
  explicit Lanes(const Queue& queue, Listener listener = {})
      : ordered_(queue.ordered), listener_(std::move(listener)) {}

  std::optional<Delivery> find(int64_t message_id, int routing_id);
  std::vector<Turn> turns(int routing_id, Line line, Time from, size_t limit,
                          pg::Table::Last way = pg::Table::Last::from);

  // These save it.
  void join(Delivery& delivery);
  void hold(Delivery& delivery, Time until);
  void retry(Delivery& delivery, Time due);
  // It keeps its place, and blocks what is behind it.
  void stop(Delivery& delivery, Status status);
  // It was claimed but not tried.
  void put_back(Delivery& delivery);
  void resume(Delivery& delivery);
  // Done or cancelled: the next in its lane has its turn.
  void finish(Delivery& delivery, Status status);
  void save(Delivery& delivery);
  // Its filter says no. It leaves a trace only if it has failed before.
  void leave_out(Delivery& delivery);

 private:
  std::optional<Delivery> get(const char* index, const pg::Row& key);
  std::optional<Delivery> neighbour(const pg::Row& place, pg::Table::Last side);
  std::optional<Delivery> last_in_lane(const Delivery& delivery);
  std::optional<Delivery> next_in_lane(const Delivery& delivery);
  void give_turn(Delivery& delivery, Time due);
  void end_turn(Delivery& delivery);

  bool ordered_;
  Listener listener_;
  pg::Table deliveries_{"delivery", {"delivery_pkey", "delivery_lane"}};
  pg::Table turns_{"turn", {"turn_pkey"}};
};

}  // namespace syncline
