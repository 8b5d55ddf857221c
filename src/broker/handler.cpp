#include "broker/handler.hpp"

#include "broker/lanes.hpp"
#include "broker/publish.hpp"
#include "pg/guard.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

void run_handler(const UserCode& code, Messages& messages, const Routing& routing, Message& message,
                 const std::string& published) {
  // A reply is transformed here, and not as it comes, so that a failure leaves it whole to be resubmitted.
  if (const auto asker = code.all->routings.find(message.via.value_or(0));
      message.in_reply_to && asker != code.all->routings.end())
    message.body = code.transform(asker->second, asker->second.reply_transform, message);
  if (!routing.sender_id) message.body = code.transform(routing, routing.transform, message);
  const Text answer = code.handle(routing, message);
  const Operation& operation = code.all->operations.at(routing.operation_id);
  if (answer && operation.kind == "async_reply" && !message.in_reply_to) {
    Message reply{.in_reply_to = message.id, .body = *answer};
    publish_checked(code, messages, operation, reply);
  }
  if (routing.keeps_bodies() && (answer || message.body != published))
    pg::sql(
        "UPDATE syncline.delivery SET sent = $3, response = left($4, 8000) WHERE message_id = $1 AND "
        "routing_id = $2",
        {message.id, routing.id, message.body == published ? Text() : message.body, answer});
}

void handle(int routing_id, int attempt, Handled& result) {
  const UserCode code;
  const std::optional<Delivery> delivery = Lanes({}).find(result.message_id, routing_id);
  if (!delivery) return;
  const Routing& routing = code.all->routings.at(routing_id);
  Messages messages;
  Message message = delivery->message(messages);
  if (delivery->unfiltered && !code.passes(routing, message)) {
    result.is_left_out = true;
  } else if (delivery->unfiltered && message.flawed && !delivery->edited && delivery->error != kFlaw) {
    throw Error("22021", kFlaw);  // once, as fan_out() does for the others
  } else if (!routing.handler) {
    result.body = code.outgoing(routing, message);
  } else if (!pg::sql(  // first, so that a later worker that claims it again waits, and then finds it done
                  R"(UPDATE syncline.delivery SET status = 2, error = NULL, updated_at = clock_timestamp()
                     WHERE message_id = $1 AND routing_id = $2 AND status = 1 AND attempts = $3 RETURNING true)",
                  {message.id, routing_id, attempt})
                  .empty()) {
    run_handler(code, messages, routing, message,
                delivery->edited ? messages.get(message.id).body : std::string(message.body));
  }
}

}  // namespace

Texts Handled::line() const {
  return {std::to_string(message_id), failure ? Text(failure->code) : Text(),
          failure ? Text(failure->summary()) : body, is_left_out ? Text("") : Text()};
}

Handled Handled::from(const Texts& line) {
  const auto id = static_cast<int64_t>(std::stoll(line.at(0).value_or("")));
  if (const Text& code = line.at(1)) return {id, Error(*code, line.at(2).value_or(""))};
  return {id, std::nullopt, line.at(3).has_value(), line[2]};
}

void handle_for_worker(const Texts& job, const pg::Send& send) {
  const auto number = [&](size_t at) { return std::stoll(job.at(at).value_or("")); };
  Lines results;
  Time sent_at = now();
  const Time started = now();
  for (size_t at = 2; at < job.size() && now() < started + kLongestBatch; at += 2) {
    Handled result{number(at)};
    try {
      pg::transaction("handling message " + job[at].value_or(""),
                      [&] { handle(static_cast<int>(number(1)), static_cast<int>(number(at + 1)), result); });
    } catch (const std::exception&) {
      result.failure = pg::current_error();
    }
    results.push_back(result.line());
    if (now() < sent_at + 10ms) continue;
    send(std::exchange(results, {}));
    sent_at = now();
  }
  send(results);
}

}  // namespace syncline
