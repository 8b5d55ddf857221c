#include "broker/courier.hpp"

#include "base/turns.hpp"

namespace syncline {
namespace {

// With 64 in flight, three slices take turns: one is settled while the sender has two.
constexpr int kLettersAtOnce = 22;
constexpr size_t kBriskFanOut = kClaimedAhead;
constexpr size_t kReleasedAtOnce = 512;

Lane lane_of(Line line) { return line == Line::live ? Lane::live : Lane::bulk; }

}  // namespace

void Courier::reload(std::shared_ptr<const Definitions> definitions) {
  all_ = std::move(definitions);
  std::erase_if(posts_, [&](const auto& post) { return !all_->routings.contains(post.first); });
  for (const auto& [id, routing] : all_->routings)
    if (all_->operations.at(routing.operation_id).queue_id == queue_id_) posts_.try_emplace(id);
  for (auto& [id, post] : posts_) post.errands.forget_kept();
  prune_at_ = std::min(prune_at_, now() + queue().retention);
  has_recovered_ = opened_;  // whatever was wrong may have been mended
  look_again();
}

void Courier::look_again() {
  note_arrivals();
  unflushed_from_ = 0;
  for (auto& [id, post] : posts_) post.lines = {};
}

Time Courier::claim_due(const Routing& routing, const Post& post, Line line) const {
  const Time due = post[line].due;
  if (line == Line::future) return due;
  if (queue().paused || post.errands.room() == 0) return kNever;
  if (routing.handler) return due;
  const Destination* destination = find_destination_(routing.destination_id.value_or(0));
  if (destination == nullptr || due == kNever) return kNever;
  // Whether anything is due decides whether the destination is checked, so that is found out first.
  return due == kAlways ? due : std::max(due, destination->opening(lane_of(line)));
}

Time Courier::due() const {
  if (!opened_ || arrivals_ > 0 || has_recovered_ || !answered_.empty()) return kAlways;
  Time due = std::min(prune_at_, floor_.full_search_due());
  for (const auto& [id, post] : posts_) {
    for (const Line line : {Line::live, Line::bulk, Line::future})
      due = std::min(due, claim_due(all_->routings.at(id), post, line));
    due = std::min(due, post.errands.due());
  }
  return due;
}

Time Courier::work_for(int destination_id) const {
  Time work = kNever;
  for (const auto& [id, post] : posts_)
    for (const Line line : {Line::live, Line::bulk})
      if (post[line].due != kAlways && !queue().paused &&
          all_->routings.at(id).destination_id == destination_id)
        work = std::min(work, post[line].due);
  return work;
}

std::vector<Turn> Courier::due_turns(Lanes& lanes, int routing_id, Line line, size_t limit) {
  Post& post = posts_.at(routing_id);
  LineHint& hint = post[line];
  const size_t wanted = limit + 1 + (hint.head == kAlways ? post.in_flight.size() : 0);
  std::vector<Turn> turns = lanes.turns(routing_id, line, hint.head, wanted);
  const bool may_be_more = turns.size() == wanted;
  std::erase_if(turns, [&](const Turn& turn) { return post.in_flight.contains(turn.message_id); });
  // All that it found share the head's time with calls in flight.
  if (turns.empty() && may_be_more) {
    hint.head = kAlways;
    return due_turns(lanes, routing_id, line, limit);
  }
  const Time time = now();
  const auto end = std::partition_point(turns.begin(),
                                        turns.begin() + static_cast<ptrdiff_t>(std::min(limit, turns.size())),
                                        [&](const Turn& turn) { return turn.due_at <= time; });
  hint.due = end != turns.end() ? end->due_at : may_be_more ? turns.back().due_at : kNever;
  hint.head = std::min(hint.due, time);
  turns.erase(end, turns.end());
  return turns;
}

// These two are false if it is not to be sent after all.
bool Courier::send(Lanes& lanes, const Routing& routing, Delivery& delivery, const Message& message,
                   std::string body) try {
  delivery.unfiltered = false;
  delivery.sent = body == message.body ? Text() : body;
  find_destination_(routing.destination_id.value_or(0))
      ->stage_letter({.subject = "message " + std::to_string(message.id),
                      .queue_id = queue_id_,
                      .routing_id = routing.id,
                      .delivery = message.id,
                      .is_retry = delivery.attempts > 1,
                      .lane = lane_of(delivery.line())},
                     letter_for(message, routing, std::move(body)));
  return true;
} catch (const Error& error) {
  settle_failure(lanes, routing, delivery, error);
  return false;
}

bool Courier::prepare(Lanes& lanes, Messages& messages, const Routing& routing, Delivery& delivery) {
  if (!routing.handler && !delivery.unfiltered) {
    const Message message = delivery.message(messages);
    Text body = posts_.at(routing.id).errands.take_kept(delivery);
    try {
      if (!body) body = QuickCode(all_).outgoing(routing, message);
    } catch (const Error& error) {
      settle_failure(lanes, routing, delivery, error);
      return false;
    }
    if (body) return send(lanes, routing, delivery, message, std::move(*body));
  }
  posts_.at(routing.id).errands.add(delivery.message_id, delivery.attempts);
  return true;
}

void Courier::take_turn(Lanes& lanes, Messages& messages, const Routing& routing, Delivery delivery) {
  if (delivery.status == Status::hold) {
    lanes.join(delivery);
  } else if (delivery.status == Status::done) {  // by a handler, just before the last worker stopped
    lanes.finish(delivery, Status::done);
  } else if (++delivery.attempts; prepare(lanes, messages, routing, delivery)) {
    // A message must not leave before its own commit, and its place in the order, are on disk.
    if (delivery.message_id >= unflushed_from_) {
      pg::commit_durably();
      unflushed_from_ = INT64_MAX;
    }
    delivery.status = Status::working;
    lanes.save(delivery);
    posts_.at(routing.id).claimed.push_back(delivery.message_id);
  }
}

// A probe is spent on the delivery that has failed least, and of those the newest: the others may be failing
// by themselves.
void Courier::probe(Lanes& lanes, const Routing& routing, Destination& destination) {
  std::optional<Delivery> best;
  const Time time = now();
  for (const Line line : {Line::live, Line::bulk}) {
    if (destination.allowance(lane_of(line)) == 0) continue;
    for (const auto& [from, way] :
         {std::pair{kAlways, pg::Table::Last::from}, {time, pg::Table::Last::before}})
      for (const Turn& turn : lanes.turns(routing.id, line, from, kProbeCandidates, way)) {
        if (turn.due_at > time) break;
        Delivery delivery = lanes.find(turn.message_id, routing.id).value();
        if (delivery.status != Status::working && (!best || std::pair(delivery.attempts, best->due_at) <
                                                                std::pair(best->attempts, delivery.due_at)))
          best = std::move(delivery);
      }
  }
  Messages messages;
  if (best) take_turn(lanes, messages, routing, std::move(*best));
}

size_t Courier::budget(const Routing& routing, Line line) {
  if (line == Line::future) return kReleasedAtOnce;
  Destination* destination = find_destination_(routing.destination_id.value_or(0));
  return destination == nullptr ? posts_.at(routing.id).errands.room()
                                : destination->allowance(lane_of(line), kLettersAtOnce);
}

void Courier::claim(Lanes& lanes, const Routing& routing, Line line) {
  Post& post = posts_.at(routing.id);
  Destination* destination = find_destination_(routing.destination_id.value_or(0));
  if (line != Line::future && destination != nullptr && destination->is_probing()) {
    probe(lanes, routing, *destination);
    due_turns(lanes, routing.id, line, 0);
    return;
  }
  const Time started = now();
  Messages messages;
  for (const Turn& turn : due_turns(lanes, routing.id, line, budget(routing, line))) {
    if (now() > started + 10ms || (line != Line::future && post.errands.room() == 0)) {
      post[line] = {turn.due_at, turn.due_at};
      return;
    }
    take_turn(lanes, messages, routing, lanes.find(turn.message_id, routing.id).value());
  }
}

void Courier::settle_errand(Lanes& lanes, const Routing& routing, Delivery delivery, const Handled& handled) {
  Post& post = posts_.at(routing.id);
  post.in_flight.erase(delivery.message_id);
  if (delivery.status == Status::done) return lanes.finish(delivery, Status::done);
  if (handled.failure) return settle_failure(lanes, routing, delivery, *handled.failure);
  if (handled.is_left_out) return lanes.leave_out(delivery);
  if (!handled.body) return lanes.put_back(delivery);
  // It does not stay claimed until there is quota for it, since it could not be cancelled meanwhile.
  if (queue().paused || find_destination_(routing.destination_id.value_or(0)) == nullptr ||
      budget(routing, delivery.line()) == 0) {
    delivery.unfiltered = false;
    post.errands.keep(delivery, *handled.body);
    return lanes.put_back(delivery);
  }
  Messages messages;
  if (!send(lanes, routing, delivery, delivery.message(messages), *handled.body)) return;
  lanes.save(delivery);
  post.in_flight.insert(delivery.message_id);
}

void Courier::settle(Lanes& lanes) {
  const UserCode code(all_);
  pg::Table history("call");
  for (const Call& call : answered_) {
    std::optional<Delivery> delivery = lanes.find(call.delivery, call.routing_id);
    if (!delivery) continue;  // its routing was dropped
    const Routing& routing = all_->routings.at(call.routing_id);
    if (call.response.turned_back) {
      lanes.put_back(*delivery);
    } else {
      if (routing.keeps_calls()) save_history(history, routing.destination_id.value_or(0), call);
      settle_call(code, lanes, routing, *delivery, call);
    }
    posts_.at(routing.id).in_flight.erase(call.delivery);
  }
  for (auto& [id, post] : posts_)
    for (const auto& [message_id, handled] : post.errands.hear())
      settle_errand(lanes, all_->routings.at(id), lanes.find(message_id, id).value(), handled);
}

// While calls go out briskly, small slices leave the sender no pause. Whatever is published behind a large
// transaction ends that, since it has to wait for all of it to be routed.
void Courier::route_arrivals(Lanes& lanes) {
  const bool is_brisk = std::ranges::any_of(posts_, [&](const auto& post) {
    const Destination* destination =
        find_destination_(all_->routings.at(post.first).destination_id.value_or(0));
    return destination != nullptr && destination->brisk_until() > now();
  });
  const Routed routed = fan_out(UserCode(all_), queue(), lanes, floor_.begin(),
                                is_brisk && arrivals_ == 1 ? kBriskFanOut : kLargestFanOut);
  floor_.end(routed.last);
  arrivals_ = routed.last == 0 ? 0 : std::max<int64_t>(arrivals_, 1);
  if (routed.last != 0) unflushed_from_ = std::min(unflushed_from_, routed.first);
}

void Courier::work() {
  if (!opened_) pg::sql("SELECT syncline._recover_deliveries($1::int)", {queue_id_});
  if (has_recovered_) {
    pg::sql("SELECT syncline._hasten_retries($1::int, $2)", {queue_id_, now()});
    look_again();
  }
  Lanes lanes(queue(), [&](int routing_id, Line line, Time due) {
    LineHint& hint = posts_.at(routing_id)[line];
    hint = {std::min(hint.due, due), std::min(hint.head, due)};
  });
  settle(lanes);
  if (arrivals_ > 0 || floor_.full_search_due() <= now()) route_arrivals(lanes);
  for (const Line line : {Line::future, Line::live, Line::bulk})
    each_in_turn(posts_, [&](const auto& post) {
      const Routing& routing = all_->routings.at(post.first);
      if (claim_due(routing, post.second, line) <= now()) claim(lanes, routing, line);
    });
  if (prune_at_ > now()) return;
  pruned_to_ = pg::sql_value<int64_t>("SELECT syncline._prune_messages($1::int, $2, $3)",
                                      {queue_id_, now() - queue().retention, pruned_to_});
  prune_at_ = now() + (pruned_to_ != 0 ? 10ms : prune_interval(queue().retention));
}

void Courier::committed() {
  opened_ = true;
  has_recovered_ = false;
  answered_.clear();
  for (auto& [id, post] : posts_) {
    post.in_flight.insert(post.claimed.begin(), post.claimed.end());
    post.claimed.clear();
    post.errands.committed(id);
  }
}

void Courier::aborted() {
  floor_ = {};
  for (auto& [id, post] : posts_) {
    post.claimed.clear();
    post.errands.aborted();
  }
  look_again();
}

}  // namespace syncline
