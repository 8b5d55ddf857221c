// What each attempt at a delivery came to.
#include "base/charset.hpp"
#include "broker/courier.hpp"

namespace syncline {
namespace {

void retry_later(Lanes& lanes, const Routing& routing, Delivery& delivery) {
  if (delivery.attempts >= routing.max_attempts) return lanes.stop(delivery, Status::timeout);
  lanes.retry(delivery, now() + backoff(delivery.attempts, kLongestRetry));
}

}  // namespace

Text failure_of(const Call& call) {
  if (call.outcome == Outcome::ok) return std::nullopt;
  const Text words = call.kept(std::string(trim(call.response.body)));
  return call.failure() + (words ? ": " + shorten(*words, 500) : "");
}

void settle_failure(Lanes& lanes, const Routing& routing, Delivery& delivery, const Error& error) {
  delivery.error = pg::storable(error.summary());
  is_passing(error) ? retry_later(lanes, routing, delivery) : lanes.stop(delivery, Status::error);
}

void settle_call(const UserCode& code, Lanes& lanes, const Routing& routing, Delivery& delivery,
                 const Call& call) {
  const bool is_done = call.outcome == Outcome::ok;
  delivery.last_status = call.response.status_if_any();
  delivery.response = routing.keeps_bodies() || !is_done ? call.kept(call.response.body) : Text();
  delivery.error = failure_of(call);
  if (call.outcome == Outcome::invalid) return lanes.stop(delivery, Status::error);
  if (call.outcome == Outcome::retry) return retry_later(lanes, routing, delivery);
  // A refused token, a wrong URL and throttling are the destination's matter, and use up no attempt.
  if (!is_done) return lanes.retry(delivery, now() + backoff(delivery.attempts--, kLongestProbe));

  if (const Operation& operation = code.all->operations.at(routing.operation_id);
      operation.kind == "async_to_sync") {
    Message reply{.operation_id = operation.id,
                  .published_at = now(),
                  .in_reply_to = delivery.message_id,
                  .sender_id = routing.destination_id,
                  .via = routing.id,
                  .partition_key = delivery.partition_key};
    try {
      pg::subtransaction([&] {
        pg::require_storable(reply.body =
                                 decode_body(call.response.body, call.response.header("content-type")));
      });
    } catch (const Error& error) {
      return settle_failure(
          lanes, routing, delivery,
          {error.code, "it was delivered, but its answer cannot be stored: " + error.message});
    }
    Messages().publish(reply, operation);
  }
  if (!routing.keeps_bodies()) delivery.sent.reset();
  lanes.finish(delivery, Status::done);
}

}  // namespace syncline
