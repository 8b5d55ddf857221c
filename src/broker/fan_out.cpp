#include "broker/fan_out.hpp"

#include "pg/transaction.hpp"

namespace syncline {
namespace {

constexpr Duration kFullSearchDelay = 5s;

bool goes_by(const Routing& routing, const Operation& operation, const Message& message) {
  if (routing.operation_id != operation.id) return false;
  // A routing that names both a sender and a handler is that sender's alone.
  if (routing.sender_id) return routing.handler && message.via == routing.id;
  if (!operation.has_replies()) return routing.handler || routing.destination_id != message.sender_id;
  if (routing.handler) return message.sender_id.has_value();
  return !message.sender_id && (!message.in_reply_to || message.via == routing.id);
}

void route(const UserCode& code, Lanes& lanes, const Routing& routing, const Message& message, bool bulk) {
  Delivery delivery{.message_id = message.id,
                    .routing_id = routing.id,
                    .bulk = bulk,
                    .partition_key = message.partition_key};
  try {
    // An inbound routing's filter has seen the message as it came, and a reply that we owe is not for
    // filtering.
    const std::optional<bool> passes = routing.sender_id || message.is_our_reply() ? true
                                       : pg::is_background() ? QuickCode(code.all).passes(routing, message)
                                                             : code.passes(routing, message);
    if (passes == false) return;
    delivery.unfiltered = !passes;
  } catch (const Error& error) {
    if (error.code == sqlstate::kCancelled && !pg::is_background()) throw;
    delivery.unfiltered = true;
  }
  if (message.deliver_at > now())
    lanes.hold(delivery, *message.deliver_at);
  else
    lanes.join(delivery);
  if (!message.flawed || delivery.unfiltered) return;
  delivery.error = kFlaw;
  lanes.stop(delivery, Status::error);
}

}  // namespace

Routed fan_out(const UserCode& code, const Queue& queue, Lanes& lanes, int64_t from, size_t most) {
  const Time started = now();
  pg::Table arrivals("arrival");
  Messages messages;
  Routed routed;
  for (pg::Stored& arrival : arrivals.find("arrival_pkey", {queue.id, from}, most, pg::Table::Last::from)) {
    const Message message = messages.get(routed.last = arrival.row[1].get<int64_t>());
    if (routed.first == 0) routed.first = routed.last;
    const Operation& operation = code.all->operations.at(message.operation_id);
    for (const auto& [id, routing] : code.all->routings)
      if (goes_by(routing, operation, message))
        route(code, lanes, routing, message, arrival.row[2].get<bool>());
    arrivals.remove(arrival);
    if (now() > started + 10ms) break;
  }
  return routed;
}

int64_t ArrivalFloor::begin() {
  is_settled_ = candidate_ > floor_ && pg::oldest_running_transaction() >= settled_by_;
  const bool is_full = floor_ == 0 || now() >= full_search_at_;
  full_search_at_ = is_full ? kNever : std::min(full_search_at_, now() + kFullSearchDelay);
  return is_full ? 0 : floor_;
}

void ArrivalFloor::end(int64_t last_taken) {
  if (last_taken != 0 && last_taken < floor_) *this = {};
  highest_ = std::max(highest_, last_taken);
  if (is_settled_) floor_ = last_taken == 0 ? candidate_ : std::min(candidate_, last_taken + 1);
  if (candidate_ > floor_) return;
  candidate_ = highest_ + 1;
  settled_by_ = pg::next_transaction_id();
}

}  // namespace syncline
