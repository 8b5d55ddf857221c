// A queue while the worker runs. Each turn of work() is one short transaction that holds the queue's lock.
#pragma once

#include <unordered_set>

#include "broker/errands.hpp"
#include "broker/fan_out.hpp"
#include "sync/destination.hpp"

namespace syncline {

// Null if there is none, or it may not be called here.
using FindDestination = std::function<Destination*(int id)>;

class Courier {
 public:
  Courier(int queue_id, FindDestination find) : queue_id_(queue_id), find_destination_(std::move(find)) {}

  void reload(std::shared_ptr<const Definitions> definitions);
  const Queue& queue() const { return all_->queues.at(queue_id_); }
  // A session may have changed its deliveries.
  void look_again();
  void note_arrivals() { ++arrivals_; }
  void note_recovery() { has_recovered_ = true; }
  void receive(Call call) { answered_.push_back(std::move(call)); }

  Time due() const;
  // When it next has something for this destination.
  Time work_for(int destination_id) const;

  // The caller flushes the destinations, and calls one of the next two.
  void work();
  void committed();
  void aborted();

 private:
  struct LineHint {
    Time due;   // kAlways: look
    Time head;  // no turn that is not in flight comes before it
  };

  // One routing's work.
  struct Post {
    std::array<LineHint, 3> lines;
    std::unordered_set<int64_t> in_flight;
    std::vector<int64_t> claimed;  // in this transaction
    Errands errands;

    LineHint& operator[](Line line) { return lines.at(static_cast<size_t>(line)); }
    const LineHint& operator[](Line line) const { return lines.at(static_cast<size_t>(line)); }
  };

  Time claim_due(const Routing& routing, const Post& post, Line line) const;
  std::vector<Turn> due_turns(Lanes& lanes, int routing_id, Line line, size_t limit);
  void claim(Lanes& lanes, const Routing& routing, Line line);
  void take_turn(Lanes& lanes, Messages& messages, const Routing& routing, Delivery delivery);
  void probe(Lanes& lanes, const Routing& routing, Destination& destination);
  size_t budget(const Routing& routing, Line line);
  bool send(Lanes& lanes, const Routing& routing, Delivery& delivery, const Message& message,
            std::string body);
  bool prepare(Lanes& lanes, Messages& messages, const Routing& routing, Delivery& delivery);
  void settle_errand(Lanes& lanes, const Routing& routing, Delivery delivery, const Handled& handled);
  void route_arrivals(Lanes& lanes);
  void settle(Lanes& lanes);

  int queue_id_;
  FindDestination find_destination_;
  std::shared_ptr<const Definitions> all_;
  std::map<int, Post> posts_;
  std::vector<Call> answered_;
  ArrivalFloor floor_;
  bool opened_ = false;
  int64_t arrivals_ = 1;        // how often there has been word of them since all were routed
  int64_t unflushed_from_ = 0;  // messages below this id, and their deliveries, are on disk
  bool has_recovered_ = false;
  Time prune_at_;
  int64_t pruned_to_ = 0;
};

// settle.cpp
void settle_call(const UserCode& code, Lanes& lanes, const Routing& routing, Delivery& delivery,
                 const Call& call);
void settle_failure(Lanes& lanes, const Routing& routing, Delivery& delivery, const Error& error);
// Why it failed, with the start of the answer; null if it did not.
Text failure_of(const Call& call);

}  // namespace syncline
