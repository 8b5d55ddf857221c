// Sessions that wait for the worker.
#include "pg/function.hpp"
#include "pg/guard.hpp"
#include "pg/mailbox.hpp"
#include "pg/sql.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

// Looks often at first, and less often as the wait goes on.
bool poll_until(Duration timeout, const std::function<bool()>& is_over) {
  const Time started = now();
  while (!is_over()) {
    const Duration waited = now() - started;
    if (waited >= timeout) return false;
    pg::nap(std::min<Duration>(std::clamp<Duration>(waited / 10, 1ms, 100ms), timeout - waited));
  }
  return true;
}

bool has_worker() {
  const bool preloaded = pg::worker_state() != pg::WorkerState::not_preloaded;
  if (!preloaded)
    pg::notice("syncline has no worker: add it to shared_preload_libraries and restart the server");
  return preloaded;
}

pg::Value wait(const pg::Row& arguments) {
  const int sync_id = arguments[0].as<int>();
  if (pg::holds_lock("sync", sync_id))
    throw Error(sqlstate::kWrongState, "cannot wait for a sync in the transaction that changed it",
                "Commit first; the worker cannot see the change until then.");
  if (!has_worker()) return false;
  const uint64_t ticket = pg::take_ticket();
  std::optional<Time> stamp;
  std::optional<bool> verdict;
  poll_until(arguments[1].get<Duration>(), [&] {
    if (!stamp) stamp = pg::ticket_served(ticket);
    // A worker that retired has forgotten the ticket.
    if (!stamp && pg::worker_state() != pg::WorkerState::running) pg::post({.ticket = ticket});
    verdict = pg::statement("SELECT verdict FROM syncline._wait_verdict($1::int, $2)")
                  .run_latest({sync_id, stamp})
                  .at(0)
                  .at(0)
                  .as<std::optional<bool>>();
    return verdict.has_value();
  });
  return verdict.value_or(false);
}

// The calls go through the worker, which counts them, because this session may roll back.
pg::Value check_now(const pg::Row& arguments) {
  if (!has_worker()) return false;
  const int id = arguments[0].as<int>();
  const Time asked = now();
  if (pg::sql_value<bool>("SELECT xmin::text = (pg_current_xact_id_if_assigned()::text::int8 % "
                          "4294967296)::text IS TRUE FROM syncline.destination WHERE id = $1",
                          {id}))
    throw Error(sqlstate::kWrongState, "cannot check a destination in the transaction that changed it",
                "Commit first; the worker makes the calls.");
  Time posted;
  return poll_until(arguments[1].get<Duration>(), [&] {
    const bool done = pg::statement(
                          "SELECT EXISTS (SELECT FROM syncline.destination_state WHERE destination_id = $1 "
                          "AND checked_at > $2)")
                          .run_latest({id, asked})
                          .at(0)
                          .at(0)
                          .get<bool>();
    if (!done && now() > posted + 2s) {  // again, in case another session's request replaced this one
      pg::post({.check_destination = id});
      posted = now();
    }
    return done;
  });
}

pg::Value wait_for_queue(const pg::Row& arguments) {
  if (pg::holds_lock("queue", arguments[0].as<int>()))
    throw Error(sqlstate::kWrongState, "cannot wait for a queue in the transaction that changed it",
                "Commit first; the worker cannot see the change until then.");
  if (!has_worker()) return false;
  const auto last = pg::sql_value<int64_t>("SELECT last_value FROM syncline.message_id_seq");
  std::optional<bool> verdict;
  poll_until(arguments[1].get<Duration>(), [&] {
    verdict = pg::statement("SELECT verdict FROM syncline._queue_verdict($1::int, $2)")
                  .run_latest({arguments[0], last})
                  .at(0)
                  .at(0)
                  .as<std::optional<bool>>();
    return verdict.has_value();
  });
  return verdict.value_or(false);
}

pg::Value worker_state(const pg::Row& /*arguments*/) {
  if (const std::string error = pg::worker_error(); !error.empty())
    return "the worker cannot go on: " + error;
  constexpr std::array kNames{"not preloaded", "starting", "running", "no slot"};
  return std::string(kNames.at(static_cast<size_t>(pg::worker_state())));
}

}  // namespace

SYNCLINE_FUNCTION(wait)
SYNCLINE_FUNCTION(wait_for_queue)
SYNCLINE_FUNCTION(check_now)
SYNCLINE_FUNCTION(worker_state)

}  // namespace syncline
