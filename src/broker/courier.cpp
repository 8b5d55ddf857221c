#include "broker/courier.hpp"

#include "pg/guard.hpp"

namespace syncline {
namespace {

constexpr size_t kHandledAtOnce = 64;
constexpr size_t kReleasedAtOnce = 512;
// A helper stays for the next few messages, but gives its slot up now and then.
constexpr Duration kHelperLife = 2s;
constexpr Duration kPruneInterval = 10min;

Lane lane_of(Line line) { return line == Line::live ? Lane::live : Lane::bulk; }

}  // namespace

void Courier::reload(std::shared_ptr<const Definitions> definitions) {
  all_ = std::move(definitions);
  std::erase_if(posts_, [&](const auto& post) { return !all_->routings.contains(post.first); });
  for (const auto& [id, routing] : all_->routings)
    if (all_->operations.at(routing.operation_id).queue_id == queue_id_) posts_.try_emplace(id);
  prune_at_ = std::min(prune_at_, now() + queue().retention);
  has_recovered_ = opened_;  // whatever was wrong may have been mended
  look_again();
}

void Courier::look_again() {
  has_arrivals_ = true;
  for (auto& [id, post] : posts_) post.lines = {};
}

Time Courier::claim_due(const Routing& routing, const Post& post, Line line) const {
  const Time due = post[line].due;
  if (line == Line::future) return due;
  if (queue().paused) return kNever;
  if (routing.handler) return post.in_flight.empty() && (!post.helper || post.helper->done()) ? due : kNever;
  const Destination* destination = find_destination_(routing.destination_id.value_or(0));
  if (destination == nullptr || due == kNever) return kNever;
  // Whether anything is due decides whether the destination is checked, so that is found out first.
  return due == kAlways ? due : std::max(due, destination->opening(lane_of(line)));
}

Time Courier::due() const {
  if (!opened_ || has_arrivals_ || has_recovered_ || !answered_.empty()) return kAlways;
  Time due = prune_at_;
  for (const auto& [id, post] : posts_) {
    for (const Line line : {Line::live, Line::bulk, Line::future})
      due = std::min(due, claim_due(all_->routings.at(id), post, line));
    if (!post.handled.empty()) return kAlways;
    if (post.helper) due = std::min(due, post.helper->done() ? post.helper_until : post.helper->due());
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

// False if it is not to be sent after all.
bool Courier::prepare(Lanes& lanes, Messages& messages, const Routing& routing, Delivery& delivery) {
  if (routing.handler && !delivery.unfiltered) return true;
  const UserCode code(all_);
  Message message = messages.get(delivery.message_id);
  if (delivery.edited) message.body = *delivery.edited;
  Destination* destination = find_destination_(routing.destination_id.value_or(0));
  try {
    if (delivery.unfiltered && !code.passes(routing, message)) {
      delivery.error = "its filter left it out";
      lanes.finish(delivery, Status::cancelled);
      return false;
    }
    delivery.unfiltered = false;
    if (destination == nullptr) return true;
    std::string body = code.transform(routing, routing.transform, message);
    delivery.sent = body == message.body ? Text() : body;
    destination->stage_letter({.subject = "message " + std::to_string(message.id),
                               .queue_id = queue_id_,
                               .routing_id = routing.id,
                               .delivery = message.id,
                               .is_retry = delivery.attempts > 1},
                              letter_for(message, routing, std::move(body)));
    return true;
  } catch (const Error& error) {
    settle_failure(lanes, routing, delivery, error);
    return false;
  }
}

void Courier::claim(Lanes& lanes, const Routing& routing, Line line) {
  Post& post = posts_.at(routing.id);
  Destination* destination = find_destination_(routing.destination_id.value_or(0));
  const size_t budget = line == Line::future     ? kReleasedAtOnce
                        : destination != nullptr ? destination->allowance(lane_of(line))
                                                 : kHandledAtOnce - post.claimed.size();
  const Time started = now();
  Messages messages;
  for (const Turn& turn : due_turns(lanes, routing.id, line, budget)) {
    if (now() > started + 10ms) {
      post[line] = {turn.due_at, turn.due_at};
      return;
    }
    Delivery delivery = lanes.find(turn.message_id, routing.id).value();
    if (line == Line::future) {
      lanes.join(delivery);
    } else if (delivery.status == Status::done) {  // by a handler, just before the last worker stopped
      lanes.finish(delivery, Status::done);
    } else if (++delivery.attempts; prepare(lanes, messages, routing, delivery)) {
      delivery.status = Status::working;
      lanes.save(delivery);
      post.claimed.emplace_back(delivery.message_id, delivery.attempts);
    }
  }
}

void Courier::hear_handlers(Post& post) {
  try {
    while (post.helper && !post.helper->done() && post.helper->due() == kAlways)
      for (const Texts& line : post.helper->take()) {
        std::optional<Error>& failure = post.handled[std::stoll(line.at(0).value_or(""))];
        if (line.size() > 1) failure.emplace(line[1].value_or(""), line.at(2).value_or(""));
      }
  } catch (const Error& error) {
    for (const int64_t id : post.in_flight) post.handled.try_emplace(id, Error("57000", error.summary()));
    post.helper.reset();
  }
  if (post.helper && post.helper->done() && now() >= post.helper_until) post.helper.reset();
}

void Courier::settle(Lanes& lanes) {
  const UserCode code(all_);
  pg::Table history("call");
  for (const Call& call : answered_) {
    std::optional<Delivery> delivery = lanes.find(call.delivery, call.routing_id);
    if (!delivery) continue;  // its routing was dropped
    const Routing& routing = all_->routings.at(call.routing_id);
    if (routing.keeps_calls()) save_history(history, routing.destination_id.value_or(0), call);
    settle_call(code, lanes, routing, *delivery, call);
    posts_.at(routing.id).in_flight.erase(call.delivery);
  }
  for (auto& [id, post] : posts_) {
    hear_handlers(post);
    for (const auto& [message_id, failure] : post.handled) {
      Delivery delivery = lanes.find(message_id, id).value();
      if (delivery.status == Status::done)
        lanes.finish(delivery, Status::done);
      else
        settle_failure(lanes, all_->routings.at(id), delivery,
                       failure.value_or(Error("57000", "its handler did not run")));
      post.in_flight.erase(message_id);
    }
  }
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
  if (has_arrivals_) {
    const int64_t last = fan_out(UserCode(all_), queue(), lanes, floor_.begin());
    floor_.end(last);
    has_arrivals_ = last != 0;
    // A message must not leave before its own commit, and its place in the order, are on disk.
    if (last != 0) pg::commit_durably();
  }
  for (const Line line : {Line::future, Line::live, Line::bulk})
    for (const auto& [id, post] : posts_)
      if (claim_due(all_->routings.at(id), post, line) <= now()) claim(lanes, all_->routings.at(id), line);
  if (prune_at_ > now()) return;
  pruned_to_ = pg::sql_value<int64_t>("SELECT syncline._prune_messages($1::int, $2, $3)",
                                      {queue_id_, now() - queue().retention, pruned_to_});
  prune_at_ = now() + (pruned_to_ != 0 ? 10ms : std::clamp<Duration>(queue().retention, 1s, kPruneInterval));
}

void Courier::committed() {
  opened_ = true;
  has_recovered_ = false;
  answered_.clear();
  for (auto& [id, post] : posts_) {
    post.handled.clear();
    Texts job{"handle", std::to_string(id)};
    for (const auto& [message_id, attempt] : std::exchange(post.claimed, {})) {
      post.in_flight.insert(message_id);
      if (all_->routings.at(id).handler)
        job.insert(job.end(), {std::to_string(message_id), std::to_string(attempt)});
    }
    if (job.size() == 2) continue;
    if (post.helper) {
      post.helper->give(job);
    } else {
      post.helper.emplace(job, true);
      post.helper_until = now() + kHelperLife;
    }
  }
}

void Courier::aborted() {
  floor_ = {};
  for (auto& [id, post] : posts_) post.claimed.clear();
  look_again();
}

}  // namespace syncline
