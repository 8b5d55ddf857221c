#include "broker/publish.hpp"

#include "pg/function.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

void address_reply(const Definitions& all, const Operation& operation, Message& reply) {
  const Message request = Messages().get(reply.in_reply_to.value_or(0));
  if (operation.kind != "async_reply" || request.operation_id != operation.id || !request.sender_id ||
      request.in_reply_to)
    throw invalid("message " + std::to_string(request.id) + " is not a request that operation " +
                      quote(operation.name) + " can answer",
                  "It must have been received for that operation, whose kind must be async_reply.");
  if (!request.external_id)
    throw invalid("message " + std::to_string(request.id) +
                  " came with no external id, by which its sender could match a reply");
  for (const auto& [id, routing] : all.routings)
    if (!reply.via && routing.operation_id == operation.id && routing.destination_id == request.sender_id)
      reply.via = id;
  if (!reply.via)
    throw Error(sqlstate::kWrongState, "the reply has no way back to its sender",
                "Give operation " + quote(operation.name) + " a routing with that node as its destination.");
  reply.external_id = request.external_id;
  if (reply.partition_key.empty()) reply.partition_key = request.partition_key;
}

pg::Value publish(const pg::Row& arguments) {
  pg::require_writable("publish()");
  Messages messages;  // its lock comes first, to wait out a drop_operation
  const UserCode code;
  const Operation& operation = code.all->operation(required(arguments[0], "operation"));
  if (operation.kind == "sync")
    throw Error("42809", "operation " + quote(operation.name) + " is synchronous",
                "Call syncline.request().");
  Message message{.operation_id = operation.id,
                  .published_at = now(),
                  .deliver_at = arguments[3].as<std::optional<Time>>(),
                  .in_reply_to = arguments[4].as<std::optional<int64_t>>(),
                  .partition_key = arguments[2].as<Text>().value_or(""),
                  .body = required(arguments[1], "body")};
  publish_checked(code, messages, operation, message);
  return message.id;
}

}  // namespace

const std::string& required(const pg::Value& argument, const char* name) {
  if (argument.is_null()) throw Error(sqlstate::kNullNotAllowed, std::string(name) + " must not be null");
  const auto* text = std::get_if<std::string>(&argument.data());
  if (text == nullptr) throw Error("42804", std::string(name) + " must be text, json, jsonb or xml");
  return *text;
}

void publish_checked(const UserCode& code, Messages& messages, const Operation& operation, Message& message) {
  check_body_size(message.body.size());
  check_label(message.partition_key, "partition_key");
  if (message.deliver_at == kNever) throw invalid("deliver_at is too far in the future");
  if (message.in_reply_to)
    address_reply(*code.all, operation, message);
  else
    code.validate(operation, message);
  messages.publish(message, operation);
}

SYNCLINE_FUNCTION(publish)

}  // namespace syncline
