// The shared memory through which sessions, the launcher and each database's worker reach one another.
#pragma once

#include <cstdint>
#include <optional>

#include "pg/value.hpp"

namespace syncline::pg {

// Blocks of the change log, inclusive.
struct Blocks {
  uint32_t first = UINT32_MAX;
  uint32_t last = 0;

  static Blocks all() { return {0, UINT32_MAX - 1}; }
  bool empty() const { return first > last; }
  void add(Blocks other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

// What has been posted since the worker last looked.
struct Mail {
  Blocks written;         // where committed changes lie: a hint that spares scanning a bloated log
  bool prepared = false;  // COMMIT PREPARED tells nobody, so the worker has to poll
  uint64_t ticket = 0;    // the latest one taken, by a session that waits for a full pass of the log
  bool work = false;      // a session has queued work outside the log
  uint64_t queues = 0;    // the queue_bit() of each that has new messages
  size_t published = 0;   // by this transaction; not posted
  int check_destination = 0;
  int rescan_sync = 0;  // for a session that is about to roll back
};

inline uint64_t queue_bit(int queue_id) { return uint64_t{1} << (static_cast<unsigned>(queue_id) % 64); }

enum class WorkerState { not_preloaded, starting, running, no_slot };

void request_shared_memory();
WorkerState worker_state();
// What keeps the worker from doing anything at all; empty if nothing does.
std::string worker_error();

// Sessions. Posting starts the database's worker if there is none, and never fails.
void post(const Mail& mail) noexcept;
// Posts when the transaction has committed or been prepared, and has let go of its locks.
Mail& mail_at_commit();
void register_commit_mail();
uint64_t take_ticket();
// The stamp of a full pass of the log that began after the ticket was taken.
std::optional<Time> ticket_served(uint64_t ticket);
// Asks the worker to join a channel. False while too many others are asking.
bool call_worker(uint32_t channel);
void hang_up(uint32_t channel) noexcept;
// Sleeps, but answers a cancel at once.
void nap(Duration length);

// The worker.
bool attach_worker();
Mail collect_mail();
std::optional<uint32_t> take_caller();
void report_worker_error(const std::string& message);
void serve_ticket(uint64_t ticket, Time stamp);
// Gives up the database's slot, unless mail has come since it was last collected.
bool retire_worker();
// Sleeps until the time, mail, or something to read on the descriptor.
void await(Time until, int descriptor);

// The launcher.
struct SlotView {
  ObjectId database;
  int worker;  // its process id, or 0
};
void attach_launcher();
std::vector<SlotView> occupied_slots();
bool occupy_slot(ObjectId database);
void free_slot(ObjectId database);
void note_launch(ObjectId database, bool started);
// True once after a database found every slot taken.
bool take_overflow();

}  // namespace syncline::pg
