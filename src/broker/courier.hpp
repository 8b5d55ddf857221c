// A queue while the worker runs. Each turn of work() is one short transaction that holds the queue's lock.
#pragma once

#include <set>

#include "broker/fan_out.hpp"
#include "pg/helper.hpp"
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
  void note_arrivals() { has_arrivals_ = true; }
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
    std::set<int64_t> in_flight;
    std::vector<std::pair<int64_t, int>> claimed;  // in this transaction, with the attempt's number
    std::optional<pg::Helper> helper;              // runs its handler
    Time helper_until;
    std::vector<int64_t> handed;  // to it, in order
    Time handed_at;
    size_t batch = 1;  // what is handed over cannot be cancelled or paused, so only quick handlers get many
    std::map<int64_t, std::optional<Error>> handled;  // not yet settled; with no error, done or not tried

    LineHint& operator[](Line line) { return lines.at(static_cast<size_t>(line)); }
    const LineHint& operator[](Line line) const { return lines.at(static_cast<size_t>(line)); }
  };

  Time claim_due(const Routing& routing, const Post& post, Line line) const;
  std::vector<Turn> due_turns(Lanes& lanes, int routing_id, Line line, size_t limit);
  void claim(Lanes& lanes, const Routing& routing, Line line);
  void take_turn(Lanes& lanes, Messages& messages, const Routing& routing, Delivery delivery);
  void probe(Lanes& lanes, const Routing& routing, Destination& destination);
  bool prepare(Lanes& lanes, Messages& messages, const Routing& routing, Delivery& delivery);
  void hear_handlers(Post& post);
  void settle(Lanes& lanes);

  int queue_id_;
  FindDestination find_destination_;
  std::shared_ptr<const Definitions> all_;
  std::map<int, Post> posts_;
  std::vector<Call> answered_;
  ArrivalFloor floor_;
  bool opened_ = false;
  bool has_arrivals_ = true;
  bool has_recovered_ = false;
  size_t first_post_ = 0;
  Time prune_at_;
  int64_t pruned_to_ = 0;
};

// settle.cpp
void settle_call(const UserCode& code, Lanes& lanes, const Routing& routing, Delivery& delivery,
                 const Call& call);
void settle_failure(Lanes& lanes, const Routing& routing, Delivery& delivery, const Error& error);
// Why it failed, with the start of the answer.
std::string failure_of(const Call& call);

}  // namespace syncline
