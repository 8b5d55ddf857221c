// The one way out for records, files and messages: calls are claimed, handed to the sender, and their answers
// taken back.
#include "pg/guard.hpp"
#include "worker/worker.hpp"

namespace syncline {

std::optional<Error> Worker::claim_calls(const std::string& activity, const Destination* only,
                                         const std::function<void()>& work) {
  const auto each = [&](const auto& visit) {
    for (auto& [id, entry] : roster_.destinations)
      if (only == nullptr || only == entry.destination.get()) visit(entry.destination);
  };
  const auto flush = [&](const auto& destination) {
    if (destination->has_news())
      for (auto& [id, entry] : roster_.syncs) entry.sync.announce |= entry.sync.destination == destination;
    destination->flush();
  };
  try {
    pg::transaction(activity, [&] {
      work();
      each(flush);
    });
  } catch (const std::exception&) {
    each([](const auto& destination) { destination->aborted(); });
    return pg::current_error();
  }
  each([&](const auto& destination) { dispatch(destination); });
  return std::nullopt;
}

void Worker::dispatch(const std::shared_ptr<Destination>& destination) {
  Sender::Outgoing outgoing;
  std::vector<Call> calls = destination->committed();
  outgoing.reserve(calls.size());
  for (Call& call : calls) {
    const uint64_t number = next_call_++;
    if (SyncEntry* entry = roster_.find(call.sync_id)) {
      entry->sync.claims[number] = call.claims;
      call.lineage = entry->sync.lineage;
      if (call.kind == Call::Kind::page) entry->sync.page_in_flight = true;
      if (call.kind == Call::Kind::poll) entry->sync.jobs.at(std::stoull(call.subject)).due = kNever;
    }
    Names headers = std::move(call.request.headers);  // the history has no use for them
    outgoing.emplace_back(number, call.request).second.headers = std::move(headers);
    flights_[number] = {destination, std::move(call)};
  }
  if (outgoing.empty()) return;
  if (!sender_) sender_.emplace(connections_);
  sender_->submit(std::move(outgoing));
}

void Worker::collect_answers() {
  if (flights_.empty()) return;
  for (auto& [number, response] : sender_.value().collect()) {
    auto taken = flights_.extract(number);
    Flight& flight = taken.mapped();
    Call& call = flight.call;
    call.response = std::move(response);
    const bool recovered = flight.destination->finish(call);
    for (auto& [id, entry] : roster_.syncs)
      if (recovered && entry.sync.destination == flight.destination) entry.sync.retry_now = true;

    for (auto& [id, entry] : roster_.queues)
      if (recovered) entry.courier.note_recovery();
    if (call.kind == Call::Kind::message && call.queue_id == 0) {
      switchboard_.receive(std::move(call));
    } else if (call.kind == Call::Kind::message) {
      if (const auto entry = roster_.queues.find(call.queue_id); entry != roster_.queues.end())
        entry->second.courier.receive(std::move(call));
    } else if (SyncEntry* entry = roster_.find(call.sync_id)) {
      receive(entry->sync, number, std::move(call));
    } else if (call.sync_id == 0) {
      flight.destination->settle_check(call);
      for (auto& [id, other] : roster_.syncs) check_fields(other.sync);
      const auto owner = roster_.destinations.find(flight.destination->config().id);
      if (owner != roster_.destinations.end()) owner->second.checks.push_back(std::move(call));
    }
  }
}

}  // namespace syncline
