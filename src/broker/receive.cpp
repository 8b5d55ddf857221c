// Messages that come from another node.
#include <charconv>

#include "broker/credential.hpp"
#include "broker/lanes.hpp"
#include "broker/publish.hpp"
#include "pg/function.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

template <class Body>
auto run(const Routing& routing, const Transform& code, const std::string& input, Body body) {
  UserCode::check_input(code, input);
  return as_ours("routing " + quote(routing.name), body);
}

class Receiver {
 public:
  Receiver(Message message, const pg::Emit& emit) : given_(std::move(message)), emit_(emit) {}

  void take_reply(const std::string& reference) {
    // Its number, or its whole id on the wire.
    int64_t id = 0;
    const char* end = reference.data() + reference.size();
    const bool is_number =
        std::from_chars(reference.data() + (reference.starts_with("msg_") ? 4 : 0), end, id).ptr == end;
    const std::optional<Message> request = messages_.find(id);
    for (const auto& [routing_id, routing] : code_.all->routings) {
      if (!request || routing.operation_id != request->operation_id ||
          routing.destination_id != given_.sender_id)
        continue;
      const Operation& operation = code_.all->operations.at(routing.operation_id);
      if (operation.kind != "async_reply" || request->in_reply_to ||
          !(is_number || reference == request->wire_id(routing_id)) ||
          !Lanes(queue_of(operation)).find(id, routing_id))
        continue;
      Message reply = given_;
      reply.via = routing_id;
      reply.in_reply_to = id;
      reply.partition_key = request->partition_key;
      return once(operation, reply, [&] {
        messages_.publish(reply, operation);
        return Text();
      });
    }
    throw Error(sqlstate::kNoData,
                "no request " + quote(reference) + " that awaits a reply was sent to this node");
  }

  void take_request(const std::string& alias) {
    Names known;
    bool found = false;
    for (const auto& [id, routing] : code_.all->routings) {
      if (routing.sender_id != given_.sender_id) continue;
      known.push_back(routing.alias);
      if (lower(routing.alias) != lower(trim(alias))) continue;
      found = true;
      take_by(routing);
    }
    if (!found)
      throw Error(sqlstate::kUndefinedObject, "no routing takes " + quote(alias) + " from this node",
                  known.empty() ? "" : "It may send: " + shorten(join(known, ", "), 400) + ".");
  }

 private:
  const Queue& queue_of(const Operation& operation) const { return code_.all->queues.at(operation.queue_id); }

  void take_by(const Routing& routing) {
    const Operation& operation = code_.all->operations.at(routing.operation_id);
    Message message = given_;
    message.operation_id = operation.id;
    message.via = routing.id;
    once(operation, message, [&]() -> Text {
      if (!run(routing, {routing.filter}, message.body, [&] { return code_.passes(routing, message); }))
        return std::nullopt;
      // What is validated is the operation's own form, which a transform is there to produce.
      std::string body = run(routing, routing.transform, message.body,
                             [&] { return code_.transform(routing, routing.transform, message); });
      if (body != message.body) message.received = std::exchange(message.body, std::move(body));
      code_.validate(operation, message);
      if (operation.kind == "sync" || operation.kind == "async_to_sync")
        return answer(operation, routing, message);
      messages_.publish(message, operation);
      return std::nullopt;
    });
  }

  Text answer(const Operation& operation, const Routing& routing, Message& message) {
    // With an external id the answer is kept whatever the log level, since a repeat gets it again.
    const bool is_logged = routing.keeps_calls() || message.external_id;
    Message logged = message;
    if (!routing.keeps_bodies()) logged.body.clear();
    if (!routing.keeps_bodies()) logged.received.reset();
    if (is_logged) messages_.store(logged, operation);
    message.id = logged.id;
    Message reply = message;
    reply.body = run(routing, {routing.handler}, message.body,
                     [&] { return code_.handle(routing, message).value_or(""); });
    if (!reply.body.empty())
      reply.body = run(routing, {}, reply.body,
                       [&] { return code_.transform(routing, routing.reply_transform, reply); });
    Delivery delivery{.message_id = message.id,
                      .routing_id = routing.id,
                      .status = Status::done,
                      .attempts = 1,
                      .response = routing.keeps_bodies() || message.external_id ? Text(reply.body) : Text()};
    if (is_logged) Lanes(queue_of(operation)).save(delivery);
    return reply.body;
  }

  bool emit_earlier(const Operation& operation) {
    const std::optional<Message> earlier =
        given_.external_id
            ? messages_.find_received(given_.sender_id.value_or(0), operation.id, *given_.external_id)
            : std::nullopt;
    if (!earlier) return false;
    const bool was_answered =
        !earlier->in_reply_to && (operation.kind == "sync" || operation.kind == "async_to_sync");
    const std::optional<Delivery> delivery =
        was_answered ? Lanes(queue_of(operation)).find(earlier->id, earlier->via.value_or(0)) : std::nullopt;
    emit_({earlier->id, operation.name, true, delivery ? delivery->response : Text()});
    return true;
  }

  void once(const Operation& operation, const Message& message, const std::function<Text()>& take) {
    // Two copies that come together take turns.
    if (given_.external_id)
      pg::lock("message", static_cast<int>(pg::hash(*given_.external_id, given_.sender_id.value_or(0))));
    if (emit_earlier(operation)) return;
    const Text response = take();
    emit_({message.id == 0 ? std::nullopt : std::optional(message.id), operation.name, false, response});
  }

  Messages messages_;  // its lock comes first, to wait out a drop_operation
  const UserCode code_;
  const Message given_;
  const pg::Emit& emit_;
};

void receive(const pg::Row& arguments, const pg::Emit& emit) {
  pg::require_writable("receive()");
  const auto given = [&](size_t at) {
    return arguments[at].as<Text>() == "" ? Text() : arguments[at].as<Text>();
  };
  const std::string& body = required(arguments[1], "body");
  const Proof proof{
      given(2), given(3),
      given(7), given(4),
      given(8), arguments[9].is_null() ? std::string_view(body) : std::string_view(arguments[9].text())};
  const int sender = authenticate(proof);
  if (arguments[10] == pg::Value(true)) return;

  check_body_size(body.size());
  check_label(given(4).value_or(""), "external_id");
  check_label(given(5).value_or(""), "partition_key");
  Receiver receiver({.published_at = now(),
                     .sender_id = sender,
                     .external_id = given(4),
                     .partition_key = given(5).value_or(""),
                     .body = body},
                    emit);
  if (const Text reference = given(6)) return receiver.take_reply(*reference);
  if (!given(0)) throw invalid("the message names no operation", "Give its alias.");
  receiver.take_request(arguments[0].text());
}

}  // namespace

SYNCLINE_FUNCTION(receive)

}  // namespace syncline
