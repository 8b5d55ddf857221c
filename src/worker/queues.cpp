// The worker's part in messaging: one transaction for each queue that has work, and one for waiting sessions.
#include "pg/guard.hpp"
#include "worker/worker.hpp"

namespace syncline {

void Worker::serve_queue(QueueEntry& entry) {
  if (roster_.is_stale() || entry.due() > now()) return;
  const Queue& queue = entry.courier.queue();
  const std::string activity = "serving queue " + quote(queue.name);
  bool locked = false;
  const std::optional<Error> error = claim_calls(activity, nullptr, [&] {
    if (!(locked = pg::try_lock("queue", queue.id) && !roster_.is_stale())) return;
    entry.courier.work();
    if (entry.may_show_error) pg::sql("DELETE FROM syncline.queue_error WHERE queue_id = $1", {queue.id});
  });
  if (error) {
    entry.setback.note(*error, activity, false);
    entry.courier.aborted();
    return show_error(entry);
  }
  if (!locked) return entry.lock.wait_for_lock();
  entry.lock = entry.setback = {};
  entry.may_show_error = false;
  entry.courier.committed();
}

void Worker::show_error(QueueEntry& entry) {
  if (!entry.setback.shown) return;
  entry.may_show_error = true;
  try {
    pg::transaction("reporting on a queue", [&] {
      pg::sql(
          "INSERT INTO syncline.queue_error VALUES ($1, $2) ON CONFLICT (queue_id) DO UPDATE SET error = $2",
          {entry.courier.queue().id, pg::storable(entry.setback.shown.value_or(""))});
    });
  } catch (const std::exception&) {
    entry.lock.note(pg::current_error(), "reporting on a queue", false);
  }
}

void Worker::serve_callers() {
  if (roster_.is_stale() || switchboard_.due() > now()) return;
  const std::optional<Error> error =
      claim_calls("making calls for sessions", nullptr, [&] { switchboard_.work(); });
  error ? switchboard_.aborted(*error) : switchboard_.committed();
}

}  // namespace syncline
