#include "broker/handler.hpp"

#include "broker/publish.hpp"
#include "pg/guard.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

void handle(int routing_id, int64_t message_id, int attempt) {
  // First, so that the row is locked: a later worker that claims it again waits, and then finds it done.
  const pg::Rows rows =
      pg::sql(R"(UPDATE syncline.delivery SET status = 2, error = NULL, updated_at = clock_timestamp()
                                    WHERE message_id = $1 AND routing_id = $2 AND status = 1 AND attempts = $3 RETURNING edited)",
              {message_id, routing_id, attempt});
  if (rows.empty()) return;
  const UserCode code;
  const Routing& routing = code.all->routings.at(routing_id);
  const Operation& operation = code.all->operations.at(routing.operation_id);
  Messages messages;
  Message message = messages.get(message_id);
  const std::string original = message.body;
  if (!rows[0][0].is_null()) message.body = rows[0][0].text();
  // A reply is transformed here, and not as it comes, so that a failure leaves it whole to be resubmitted.
  if (const auto asker = code.all->routings.find(message.via.value_or(0));
      message.in_reply_to && asker != code.all->routings.end())
    message.body = code.transform(asker->second, asker->second.reply_transform, message);
  if (!routing.sender_id) message.body = code.transform(routing, routing.transform, message);
  const Text answer = code.handle(routing, message);
  if (answer && operation.kind == "async_reply" && !message.in_reply_to) {
    Message reply{.in_reply_to = message.id, .body = *answer};
    publish_checked(code, messages, operation, reply);
  }
  if (routing.keeps_bodies() && (answer || message.body != original))
    pg::sql(
        "UPDATE syncline.delivery SET sent = $3, response = left($4, 8000) WHERE message_id = $1 AND "
        "routing_id = $2",
        {message_id, routing_id, message.body == original ? Text() : message.body, answer});
}

}  // namespace

void handle_for_worker(const Texts& job, const pg::Send& send) {
  const auto number = [&](size_t at) { return std::stoll(job.at(at).value_or("")); };
  Lines results;
  Time sent_at = now();
  const Time started = now();
  for (size_t at = 2; at < job.size() && now() < started + kLongestBatch; at += 2) {
    Texts& result = results.emplace_back(Texts{job[at]});
    try {
      pg::transaction("handling message " + job[at].value_or(""), [&] {
        handle(static_cast<int>(number(1)), number(at), static_cast<int>(number(at + 1)));
      });
    } catch (const std::exception&) {
      const Error error = pg::current_error();
      result.insert(result.end(), {error.code, error.summary()});
    }
    if (now() < sent_at + 10ms) continue;
    send(std::exchange(results, {}));
    sent_at = now();
  }
  send(results);
}

}  // namespace syncline
