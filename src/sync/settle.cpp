// Settle: record what each call came to.
#include "sync/sync.hpp"

namespace syncline {
namespace {

using Kind = Verdict::Kind;

// A batch that keeps failing may be failing for one of its records.
constexpr int kFailuresBeforeHalving = 3;

class Settler {
 public:
  Settler(Sync& sync, Store& store, const Call& call)
      : sync_(sync), store_(store), call_(call), binding_(*call.binding) {}

  // Empty unless the answer speaks of each record.
  std::vector<Verdict> verdicts() const {
    const bool is_itemised = call_.endpoint->batch || !call_.endpoint->results.empty();
    if (!is_itemised || (call_.outcome != Outcome::ok && call_.outcome != Outcome::invalid)) return {};
    Names keys;
    for (const Item& item : call_.items) keys.push_back(item.key);
    return judge(*call_.endpoint, binding_.config.key_columns.at(0), keys, call_.outcome == Outcome::invalid,
                 call_.job_results ? *call_.job_results
                                   : std::vector<Json>{try_parse_json(call_.response.body).value_or(Json())});
  }

  void settle(const Item& item, const Verdict* verdict) {
    std::optional<Record> record = store_.find(item.key);
    if (!record || record->stage != Stage::in_flight) return;
    record->uncertain = item.was_uncertain;
    const Outcome outcome = verdict == nullptr               ? call_.outcome
                            : verdict->kind == Kind::ok      ? Outcome::ok
                            : verdict->kind == Kind::invalid ? Outcome::invalid
                                                             : Outcome::retry;
    // What an accepted write replaces need not be parsed.
    if (outcome == Outcome::ok && is_write(item.action.step)) record->accepted.reset();
    Remote remote = record->remote();
    const bool answered =
        outcome == Outcome::ok || outcome == Outcome::missing || outcome == Outcome::invalid;

    if (verdict != nullptr && (verdict->kind == Kind::again || verdict->kind == Kind::halve)) {
      if (verdict->kind == Kind::halve) remote.batch_cap = (call_.items.size() + 1) / 2;
      remote.uncertain = remote.uncertain || call_.outcome == Outcome::ok;
      record->set_remote(remote, *binding_.definition);
      record->queue(Stage::ready, record->due_at - 1us);
    } else if (answered && learn(remote, item, outcome, verdict)) {
      record->set_remote(remote, *binding_.definition);
      return move_on(*record, remote, item.action.step, outcome);
    } else {
      retry_later(*record, remote, outcome);
      if (verdict != nullptr)
        record->last_error = verdict->entry.empty()
                                 ? "the answer did not mention it"
                                 : pg::storable(shorten(call_.masked(verdict->entry), 500));
      if (answered)
        record->last_error = "HTTP " + std::to_string(call_.response.status) +
                             " with an answer that is not a " + binding_.definition->noun;
    }
    if (record->again_at) record->stage = Stage::unread;
    store_.save(*record);
  }

 private:
  bool learn(Remote& remote, const Item& item, Outcome outcome, const Verdict* verdict) const {
    const Response& response = call_.response;
    const bool is_the_record = !call_.endpoint->batch && !call_.endpoint->job;
    const std::string& words = verdict != nullptr && !verdict->entry.empty() ? verdict->entry : response.body;
    const Response own{.status = response.status,
                       .body = outcome == Outcome::invalid ? call_.masked(words)
                               : is_the_record             ? response.body
                                                           : "",
                       .started = response.started,
                       .ended = response.ended};
    const bool understood = remote.learn(binding_.mapping, item.key, item.action, outcome, own);
    if (verdict != nullptr && !verdict->id.empty() && outcome == Outcome::ok &&
        item.action.step != Step::remove)
      remote.id = verdict->id;
    // A vendor that complains inside a success may have applied the record's other fields.
    if (outcome == Outcome::invalid && call_.outcome == Outcome::ok) remote.uncertain = true;
    return understood;
  }

  void move_on(Record& record, const Remote& remote, Step step, Outcome outcome) {
    const bool written =
        is_write(step) && (outcome == Outcome::ok || (step == Step::remove && outcome == Outcome::missing));
    if (written) {
      record.synced_at = call_.response.ended;
      record.confirm(record.sent_hash, call_.response.started);
    }
    record.sent_hash = 0;
    const bool is_to_be_deleted =
        !record.present && step != Step::remove && binding_.config.on_removed == OnRemoved::remove;
    // After a plain write there is nothing left to decide. Otherwise its next call goes ahead of its peers'.
    if (written && !record.resend && !record.problem_kinds && !remote.holder && !is_to_be_deleted) {
      record.rest();
    } else {
      record.attempts = 0;
      record.last_error.reset();
      record.queue(Stage::unread, record.due_at - 1us);
    }
    store_.save(record);
  }

  void retry_later(Record& record, Remote& remote, Outcome outcome) {
    if (!call_.response.turned_back) record.last_error = call_.failure();
    // Being told to slow down is the destination's matter; the record keeps its turn.
    if (outcome == Outcome::throttled) return record.queue(Stage::ready, record.due_at);
    if (++record.attempts >= kFailuresBeforeHalving && call_.items.size() > 1 &&
        (call_.response.status >= 500 || (call_.response.status == 0 && call_.response.sent))) {
      remote.batch_cap = (call_.items.size() + 1) / 2;
      record.set_remote(remote, *binding_.definition);
    }
    if (outcome == Outcome::retry && call_.response.sent)
      record.doubt(call_.response.ended + sync_.lateness());
    // One delay for all, so that a batch stays together.
    if (!retry_at_) retry_at_ = call_.response.ended + backoff(record.attempts, kLongestRetry);
    record.queue(Stage::ready, *retry_at_);
  }

  Sync& sync_;
  Store& store_;
  const Call& call_;
  const Binding& binding_;
  std::optional<Time> retry_at_;
};

}  // namespace

void settle_calls(Sync& sync) {
  pg::Table history("call");
  Store store = sync.store();
  const int destination_id = sync.destination->config().id;
  for (const auto& [number, call] : sync.answered) {
    if (call.lineage != sync.lineage) continue;
    if (call.items.empty()) save_history(history, destination_id, call);
    if (call.kind == Call::Kind::page) settle_page(sync, store, call);
    if (call.kind != Call::Kind::record) continue;
    Settler settler(sync, store, call);
    const std::vector<Verdict> verdicts = settler.verdicts();
    for (size_t i = 0; i < call.items.size(); ++i) {
      const Verdict* verdict = verdicts.empty() ? nullptr : &verdicts[i];
      if (!call.response.turned_back) save_history(history, destination_id, call, &call.items[i], verdict);
      settler.settle(call.items[i], verdict);
    }
  }
  store.tell_neighbours(*sync.destination->config().definition);
  if (sync.retry_now) {
    pg::sql(R"(UPDATE syncline.record SET due_at = coalesce(marked_at, $2)
               WHERE sync_id = $1 AND stage = 1 AND bulk IN (false, true) AND due_at > $2 AND attempts > 0)",
            {sync.id, now()});
    sync.hints.ready = {kAlways, kAlways};
  }
}

}  // namespace syncline
