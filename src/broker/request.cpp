// request() and ping(): the session's side of the switchboard.
#include "base/charset.hpp"
#include "broker/publish.hpp"
#include "broker/switchboard.hpp"
#include "pg/function.hpp"
#include "pg/mailbox.hpp"

namespace syncline {
namespace {

struct Answer {
  int status;
  Text failure;
  std::string body, content_type;
};

Answer ask(const Question& question) {
  if (const auto problem = pg::sql_value<Text>("SELECT syncline._calling_problem($1::int, $2)",
                                               {question.destination_id, question.routing_id == 0}))
    throw Error(sqlstate::kWrongState, "no call can be made: " + *problem);
  // It may wait that long for quota, and again for the answer.
  const Time deadline = now() + 2 * DestinationConfig(question.destination_id).timeout + 10s;
  pg::Channel channel;
  const std::shared_ptr<void> hang_up(nullptr, [&](void*) { pg::hang_up(channel.handle()); });
  channel.send({question.line()});
  for (bool noted = false; !channel.poll(); pg::nap(noted ? 100ms : 1ms)) {
    noted = noted || pg::call_worker(channel.handle());
    if (now() > deadline) break;
  }
  const std::optional<Lines> lines = channel.receive();
  if (!lines)
    throw Error("08007", "the worker did not answer, so the call may or may not have been made",
                "See syncline.queues.");
  const Texts& line = lines->at(0);
  return {std::stoi(line.at(0).value_or("")), line.at(1), line.at(2).value_or(""), line.at(3).value_or("")};
}

const Routing& choose(const UserCode& code, const Operation& operation, const Message& message,
                      const Text& name) {
  std::vector<const Routing*> found;
  Names names;
  for (const auto& [id, routing] : code.all->routings) {
    if (routing.operation_id != operation.id || routing.sender_id || (name && routing.name != *name) ||
        !code.passes(routing, message))
      continue;
    found.push_back(&routing);
    names.push_back(routing.name);
  }
  if (found.empty())
    throw Error(
        sqlstate::kUndefinedObject,
        "no routing" + (name ? " " + quote(*name) : "") + " takes this request for " + quote(operation.name),
        "Make one with syncline.create_routing(), or look at its filter.");
  if (found.size() > 1)
    throw Error("21000", "several routings take this request: " + join(names, ", "),
                "Choose with routing => ...");
  return *found[0];
}

pg::Value request(const pg::Row& arguments) {
  pg::calling_role();  // a view, filter or transform must make no calls: the worker would wait for itself
  const UserCode code;
  const Operation& operation = code.all->operation(required(arguments[0], "operation"));
  if (operation.kind != "sync")
    throw Error("42809", "operation " + quote(operation.name) + " is asynchronous",
                "Call syncline.publish().");
  Message message{
      .operation_id = operation.id, .published_at = now(), .body = required(arguments[1], "body")};
  check_body_size(message.body.size());
  code.validate(operation, message);
  const auto name = arguments[2].as<Text>();
  const Routing& routing = choose(code, operation, message, name);
  std::string sent = code.transform(routing, routing.transform, message);
  if (routing.handler) {
    message.body = std::move(sent);
    message.body = code.handle(routing, message).value_or("");
  } else {
    const Answer answer =
        ask({routing.destination_id.value_or(0), routing.id, message.body, std::move(sent)});
    if (answer.failure)
      throw Error(answer.status == 0 ? "08006" : "38000",
                  "the request by routing " + quote(routing.name) + " failed: " + *answer.failure);
    message.body = decode_body(answer.body, answer.content_type);
  }
  return message.body.empty() ? message.body : code.transform(routing, routing.reply_transform, message);
}

void ping(const pg::Row& arguments, const pg::Emit& emit) {
  const Answer answer = ask({arguments[0].as<int>()});
  emit({answer.status == 0 ? std::nullopt : std::optional(answer.status), answer.failure});
}

}  // namespace

SYNCLINE_FUNCTION(request)
SYNCLINE_FUNCTION(ping)

}  // namespace syncline
