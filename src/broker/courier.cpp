#include "broker/courier.hpp"

#include "broker/handler.hpp"

namespace syncline {
namespace {

constexpr size_t kHandledAtOnce = 64;
constexpr size_t kProbeCandidates = 100;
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
    std::string body = code.transform(
        routing, message.is_our_reply() ? routing.reply_transform : routing.transform, message);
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

void Courier::take_turn(Lanes& lanes, Messages& messages, const Routing& routing, Delivery delivery) {
  if (delivery.status == Status::hold) {
    lanes.join(delivery);
  } else if (delivery.status == Status::done) {  // by a handler, just before the last worker stopped
    lanes.finish(delivery, Status::done);
  } else if (++delivery.attempts; prepare(lanes, messages, routing, delivery)) {
    delivery.status = Status::working;
    lanes.save(delivery);
    posts_.at(routing.id).claimed.emplace_back(delivery.message_id, delivery.attempts);
  }
}

// A probe is spent on the delivery that has failed least, and of those the newest: the others may be failing
// by themselves.
void Courier::probe(Lanes& lanes, const Routing& routing, Destination& destination) {
  std::optional<Delivery> best;
  const Time time = now();
  for (const Line line : {Line::live, Line::bulk})
    for (const auto& [from, way] :
         {std::pair{kAlways, pg::Table::Last::from}, {time, pg::Table::Last::before}})
      for (const Turn& turn : lanes.turns(routing.id, line, from,
                                          destination.allowance(lane_of(line)) * kProbeCandidates + 1, way)) {
        if (turn.due_at > time || destination.allowance(lane_of(line)) == 0) break;
        Delivery delivery = lanes.find(turn.message_id, routing.id).value();
        if (delivery.status != Status::working && (!best || std::pair(delivery.attempts, best->due_at) <
                                                                std::pair(best->attempts, delivery.due_at)))
          best = std::move(delivery);
      }
  Messages messages;
  if (best) take_turn(lanes, messages, routing, std::move(*best));
}

void Courier::claim(Lanes& lanes, const Routing& routing, Line line) {
  Post& post = posts_.at(routing.id);
  Destination* destination = find_destination_(routing.destination_id.value_or(0));
  if (line != Line::future && destination != nullptr && destination->is_probing()) {
    probe(lanes, routing, *destination);
    due_turns(lanes, routing.id, line, 0);
    return;
  }
  const size_t budget = line == Line::future     ? kReleasedAtOnce
                        : destination != nullptr ? destination->allowance(lane_of(line))
                                                 : post.batch - post.claimed.size();
  const Time started = now();
  Messages messages;
  for (const Turn& turn : due_turns(lanes, routing.id, line, budget)) {
    if (now() > started + 10ms) {
      post[line] = {turn.due_at, turn.due_at};
      return;
    }
    take_turn(lanes, messages, routing, lanes.find(turn.message_id, routing.id).value());
  }
}

void Courier::hear_handlers(Post& post) {
  if (!post.helper) return;
  try {
    while (!post.helper->done() && post.helper->due() == kAlways)
      for (const Texts& line : post.helper->take()) {
        std::optional<Error>& failure = post.handled[std::stoll(line.at(0).value_or(""))];
        if (line.size() > 1) failure.emplace(line[1].value_or(""), line.at(2).value_or(""));
      }
    if (!post.helper->done()) return;
    if (!post.handed.empty())
      post.batch = now() < post.handed_at + kLongestBatch ? std::min(2 * post.batch, kHandledAtOnce)
                                                          : std::max<size_t>(post.batch / 4, 1);
  } catch (const Error& error) {
    // Only the one that it may have been working on has had its attempt.
    const auto first = std::find_if(post.handed.begin(), post.handed.end(), [&](int64_t id) {
      return post.in_flight.contains(id) && !post.handled.contains(id);
    });
    if (first != post.handed.end()) post.handled[*first].emplace("57000", error.summary());
    post.helper_until = kAlways;
  }
  for (const int64_t id : std::exchange(post.handed, {}))
    if (post.in_flight.contains(id)) post.handled.try_emplace(id);
  if (now() >= post.helper_until) post.helper.reset();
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
      else if (failure)
        settle_failure(lanes, all_->routings.at(id), delivery, *failure);
      else
        lanes.put_back(delivery);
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
  // Each routing goes first in turn, or one with a backlog would take all of a destination's quota.
  ++first_post_;
  for (const Line line : {Line::future, Line::live, Line::bulk})
    for (size_t i = 0; i < posts_.size(); ++i) {
      const auto& [id, post] =
          *std::next(posts_.begin(), static_cast<ptrdiff_t>((first_post_ + i) % posts_.size()));
      if (claim_due(all_->routings.at(id), post, line) <= now()) claim(lanes, all_->routings.at(id), line);
    }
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
      if (!all_->routings.at(id).handler) continue;
      job.insert(job.end(), {std::to_string(message_id), std::to_string(attempt)});
      post.handed.push_back(message_id);
      post.handed_at = now();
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
