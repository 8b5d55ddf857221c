#include "broker/switchboard.hpp"

#include "pg/mailbox.hpp"

namespace syncline {

void Switchboard::listen() {
  while (const std::optional<uint32_t> handle = pg::take_caller())
    if (std::unique_ptr<pg::Channel> channel = pg::Channel::join(*handle))
      callers_.push_back({std::move(channel)});
  callers_.remove_if([&](Caller& caller) {
    if (const std::optional<Lines> lines = caller.channel->receive()) {
      caller.question = Question::from(lines->at(0));
      caller.stage = Caller::Stage::waiting;
      caller.asked = now();
      Destination* destination = find_destination_(caller.question.destination_id);
      if (destination != nullptr && caller.question.routing_id == 0) destination->hurry();
    }
    // A call that has left is logged even if nobody waits for it any more.
    return caller.channel->is_closed() && caller.stage != Caller::Stage::in_flight &&
           caller.stage != Caller::Stage::answered;
  });
}

void Switchboard::receive(Call call) {
  for (Caller& caller : callers_) {
    if (caller.stage != Caller::Stage::in_flight || caller.call.subject != call.subject) continue;
    caller.stage = call.response.turned_back ? Caller::Stage::waiting : Caller::Stage::answered;
    caller.call = std::move(call);
    return;
  }
}

Time Switchboard::due(const Caller& caller) const {
  if (caller.stage != Caller::Stage::waiting)
    return caller.stage == Caller::Stage::answered ? kAlways : kNever;
  const Destination* destination = find_destination_(caller.question.destination_id);
  if (destination == nullptr) return kAlways;
  const Time opening = destination->opening(Lane::live);
  const Time deadline = caller.asked + destination->config().timeout;
  return opening == kNever ? deadline : opening > deadline ? kAlways : opening;
}

Time Switchboard::due() const {
  Time next = kNever;
  for (const Caller& caller : callers_) next = std::min(next, due(caller));
  return next;
}

Time Switchboard::work_for(int destination_id) const {
  const auto waits = [&](const Caller& caller) {
    return caller.stage == Caller::Stage::waiting && caller.question.destination_id == destination_id;
  };
  return std::any_of(callers_.begin(), callers_.end(), waits) ? kAlways : kNever;
}

void Switchboard::place(Caller& caller) {
  const Question& question = caller.question;
  const auto all = Definitions::current();
  Destination* destination = find_destination_(question.destination_id);
  if (destination == nullptr || (question.routing_id != 0 && !all->routings.contains(question.routing_id)))
    throw Error(sqlstate::kWrongState, "the worker does not know the destination or routing",
                "Commit the transaction that made it first.");
  if (destination->allowance(Lane::live) == 0) {
    const Time deadline = caller.asked + destination->config().timeout;
    const Time opening = destination->opening(Lane::live);
    if (now() < deadline && (opening == kNever || opening <= deadline)) return;
    throw Error(
        "53400",
        "no call to " + quote(destination->config().name) + " can be made within its timeout; none was made",
        pg::sql_value<Text>("SELECT syncline._trouble($1::int)", {question.destination_id})
            .value_or("Its quota is spent; see syncline.quota."));
  }
  caller.message = {.id = pg::next_value("message_id_seq"), .published_at = now()};
  caller.call.subject = caller.message.wire_id(question.routing_id);
  destination->stage_letter(
      {.subject = caller.call.subject},
      question.routing_id == 0
          ? Letter{.id = caller.call.subject, .body = R"({"type":"syncline.ping"})"}
          : letter_for(caller.message, all->routings.at(question.routing_id), question.sent));
  caller.stage = Caller::Stage::staged;
}

void Switchboard::log(Caller& caller) {
  const Question& question = caller.question;
  const Call& call = caller.call;
  const auto all = Definitions::current();
  const auto routing = all->routings.find(question.routing_id);
  const Text failure = failure_of(call);
  const bool is_known = routing != all->routings.end();
  if (pg::Table history("call"); !is_known || routing->second.keeps_calls())
    save_history(history, question.destination_id, call);
  if (is_known && routing->second.keeps_calls()) {
    const Operation& operation = all->operations.at(routing->second.operation_id);
    Delivery delivery{.message_id = caller.message.id,
                      .routing_id = question.routing_id,
                      .status = failure ? Status::error : Status::done,
                      .attempts = 1,
                      .last_status = call.response.status_if_any(),
                      .error = failure};
    if (routing->second.keeps_bodies()) {
      caller.message.body = question.body;
      delivery.sent = question.sent == question.body ? Text() : question.sent;
      delivery.response = call.kept(call.response.body);
    }
    Messages().store(caller.message, operation);
    Lanes(all->queues.at(operation.queue_id)).save(delivery);
  }
  caller.stage = Caller::Stage::logged;
}

void Switchboard::work() {
  for (Caller& caller : callers_) {
    if (due(caller) > now()) continue;
    try {
      pg::subtransaction([&] { caller.stage == Caller::Stage::answered ? log(caller) : place(caller); });
    } catch (const Error& error) {
      if (caller.stage == Caller::Stage::answered) {
        caller.stage = Caller::Stage::logged;  // the answer matters more than its log entry
      } else {
        caller.channel->send_error(error);
        caller.stage = Caller::Stage::over;
      }
    }
  }
}

void Switchboard::committed() {
  for (Caller& caller : callers_) {
    if (caller.stage == Caller::Stage::staged) caller.stage = Caller::Stage::in_flight;
    if (caller.stage != Caller::Stage::logged) continue;
    const Call call = std::exchange(caller.call, {});
    caller.channel->send({{std::to_string(call.response.status), failure_of(call), call.response.body,
                           call.response.header("content-type")}});
    caller.stage = Caller::Stage::over;
  }
}

void Switchboard::aborted(const Error& error) {
  for (Caller& caller : callers_) {
    if (caller.stage == Caller::Stage::answered) caller.stage = Caller::Stage::logged;
    if (caller.stage != Caller::Stage::staged && caller.stage != Caller::Stage::waiting) continue;
    caller.channel->send_error(error);
    caller.stage = Caller::Stage::over;
  }
  committed();
}

}  // namespace syncline
