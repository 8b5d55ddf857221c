#include "broker/lanes.hpp"

namespace syncline {

namespace {

using Last = pg::Table::Last;

Delivery from_row(pg::Stored stored) {
  auto delivery = pg::from_row<Delivery>(stored.row);
  delivery.stored = std::move(stored);
  return delivery;
}

// Where the lane probably ends. A scan of a range reads all that an index page has of it, so the range has to
// be short. Lanes share these, and a wrong one costs only time.
int64_t& likely_end(const Delivery& delivery) {
  static std::array<int64_t, 65536> ends{};
  return ends.at(pg::hash(delivery.partition_key, delivery.routing_id) % ends.size());
}

}  // namespace

std::optional<Delivery> Lanes::get(const char* index, const pg::Row& key) {
  std::optional<pg::Stored> stored = deliveries_.get(index, key);
  return stored ? std::optional(from_row(std::move(*stored))) : std::nullopt;
}

std::optional<Delivery> Lanes::neighbour(const pg::Row& place, Last side) {
  std::vector<pg::Stored> found = deliveries_.find("delivery_lane", place, 1, side);
  return found.empty() ? std::nullopt : std::optional(from_row(std::move(found[0])));
}

std::optional<Delivery> Lanes::last_in_lane(const Delivery& delivery) {
  std::vector<pg::Stored> tail;
  if (const int64_t end = likely_end(delivery); end > 0)
    tail =
        deliveries_.find("delivery_lane", {delivery.routing_id, delivery.partition_key, end}, 2, Last::from);
  if (tail.size() == 1) return from_row(std::move(tail[0]));
  return neighbour({delivery.routing_id, delivery.partition_key, INT64_MAX}, Last::before);
}

std::optional<Delivery> Lanes::next_in_lane(const Delivery& delivery) {
  const pg::Row place{delivery.routing_id, delivery.partition_key, delivery.position.value_or(0) + 1};
  std::optional<Delivery> next = get("delivery_lane", place);
  return next ? std::move(next) : neighbour(place, Last::after);
}

std::optional<Delivery> Lanes::find(int64_t message_id, int routing_id) {
  return get("delivery_pkey", {message_id, routing_id});
}

std::vector<Turn> Lanes::turns(int routing_id, Line line, Time from, size_t limit, Last way) {
  std::vector<Turn> turns;
  for (const pg::Stored& stored : turns_.find("turn_pkey", {routing_id, line, from}, limit, way))
    turns.push_back({stored.row[2].get<Time>(), stored.row[3].get<int64_t>()});
  return turns;
}

void Lanes::save(Delivery& delivery) {
  delivery.updated_at = now();
  delivery.stuck = delivery.status == Status::timeout || delivery.status == Status::edited ||
                   (delivery.status == Status::error && delivery.first);
  deliveries_.save(delivery.stored,
                   delivery.columns([](auto&... columns) { return pg::row_of(columns...); }));
}

void Lanes::give_turn(Delivery& delivery, Time due) {
  delivery.due_at = due;
  turns_.insert({delivery.routing_id, delivery.line(), due, delivery.message_id});
  if (listener_) listener_(delivery.routing_id, delivery.line(), due);
}

void Lanes::end_turn(Delivery& delivery) {
  if (!delivery.due_at) return;
  if (std::optional<pg::Stored> turn = turns_.get(
          "turn_pkey", {delivery.routing_id, delivery.line(), delivery.due_at, delivery.message_id}))
    turns_.remove(*turn);
  delivery.due_at.reset();
}

void Lanes::join(Delivery& delivery) {
  end_turn(delivery);
  delivery.status = Status::fresh;
  delivery.first = true;
  if (ordered_) {
    const std::optional<Delivery> last = last_in_lane(delivery);
    delivery.position = likely_end(delivery) = last ? last->position.value_or(0) + 1 : 1;
    delivery.first = !last || last->status == Status::done;
  }
  if (delivery.first) give_turn(delivery, now());
  save(delivery);
}

void Lanes::hold(Delivery& delivery, Time until) {
  delivery.status = Status::hold;
  give_turn(delivery, until);
  save(delivery);
}

void Lanes::retry(Delivery& delivery, Time due) {
  end_turn(delivery);
  delivery.status = Status::retry;
  give_turn(delivery, due);
  save(delivery);
}

void Lanes::stop(Delivery& delivery, Status status) {
  end_turn(delivery);
  delivery.status = status;
  save(delivery);
}

void Lanes::put_back(Delivery& delivery) {
  delivery.status = --delivery.attempts == 0 ? Status::fresh : Status::retry;
  save(delivery);
  if (listener_) listener_(delivery.routing_id, delivery.line(), delivery.due_at.value_or(kAlways));
}

void Lanes::resume(Delivery& delivery) {
  delivery.attempts = 0;
  if (!delivery.position) return join(delivery);
  end_turn(delivery);
  delivery.status = Status::fresh;
  if (delivery.first) give_turn(delivery, now());
  save(delivery);
}

void Lanes::finish(Delivery& delivery, Status status) {
  end_turn(delivery);
  std::optional<Delivery> next = delivery.first && delivery.position ? next_in_lane(delivery) : std::nullopt;
  delivery.status = status;
  // So that the last of a lane is done only if all of the lane is.
  if (status == Status::cancelled) delivery.position.reset();
  save(delivery);
  // A handler's delivery is done before this is called, so the next may have joined as the first.
  if (!next || next->first) return;
  next->first = true;
  if (next->status == Status::fresh) give_turn(*next, now());
  save(*next);
}

void Lanes::leave_out(Delivery& delivery) {
  const bool has_failed = std::exchange(delivery.error, "its filter left it out").has_value();
  finish(delivery, Status::cancelled);
  if (!has_failed) deliveries_.remove(delivery.stored);
}

}  // namespace syncline
