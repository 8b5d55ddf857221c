// What people do to deliveries. The SQL functions have checked the caller's rights, and hold the queue's
// lock.
#include "broker/fan_out.hpp"
#include "pg/function.hpp"
#include "pg/guard.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

// Routes what the worker has not got to, so that every message so far has its deliveries.
pg::Value catch_up(const pg::Row& arguments) {
  const UserCode code;
  const Queue& queue = code.all->queues.at(arguments[0].as<int>());
  pg::with_one_snapshot([&] {
    for (int64_t from = 0; from != 1; pg::check_for_interrupts())
      pg::with_scratch_memory([&] {
        Lanes lanes(queue);
        from = fan_out(code, queue, lanes, from).last + 1;
      });
  });
  return {};
}

// False if its status does not allow the action.
pg::Value act_on(const pg::Row& arguments) {
  const UserCode code;
  const Routing& routing = code.all->routings.at(arguments[1].as<int>());
  const Operation& operation = code.all->operations.at(routing.operation_id);
  Lanes lanes(code.all->queues.at(operation.queue_id));
  Delivery delivery = lanes.find(arguments[0].get<int64_t>(), routing.id).value();
  const Status status = delivery.status;
  const std::string& action = arguments[2].text();
  // One that a caller waited for is only a log entry.
  if (status == Status::working || status == Status::done || operation.kind == "sync") return false;
  if (action == "cancel") {
    if (status == Status::cancelled) return false;
    lanes.finish(delivery, Status::cancelled);
  } else if (action == "resubmit") {
    if (status == Status::fresh || status == Status::hold) return false;
    lanes.resume(delivery);
  } else {
    if (status == Status::hold) return false;
    Message message = Messages().get(delivery.message_id);
    check_body_size((message.body = arguments[3].text()).size());
    if (!message.in_reply_to) code.validate(operation, message);
    delivery.edited = std::move(message.body);
    lanes.stop(delivery, Status::edited);
  }
  return true;
}

pg::Value check_stylesheet(const pg::Row& arguments) {
  const Stylesheet compiled(arguments[0].text());
  return {};
}

pg::Value check_schema(const pg::Row& arguments) {
  const XmlSchema compiled(arguments[0].text());
  return {};
}

}  // namespace

SYNCLINE_FUNCTION(catch_up)
SYNCLINE_FUNCTION(act_on)
SYNCLINE_FUNCTION(check_stylesheet)
SYNCLINE_FUNCTION(check_schema)

}  // namespace syncline
