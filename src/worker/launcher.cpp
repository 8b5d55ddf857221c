// The launcher keeps a worker in each database that has a slot in the mailbox. It cannot see into databases,
// so at first it gives each a slot; a worker that finds nothing to do frees it, and later mail takes a new
// one.
#include "worker/launcher.hpp"

#include "pg/datum.hpp"
#include "pg/mailbox.hpp"
#include "pg/process.hpp"
#include "pg/transaction.hpp"
#include "transport/backoff.hpp"

namespace syncline {
namespace {

using pg::call;

constexpr Duration kLockProbe = 250ms;
constexpr Duration kLongestRestart = 5s;

std::set<Oid> usable_databases() {
  std::set<Oid> databases;
  pg::transaction("listing databases", [&] {
    Relation catalog = call([] { return table_open(DatabaseRelationId, AccessShareLock); });
    TableScanDesc scan = call([&] { return table_beginscan_catalog(catalog, 0, nullptr); });
    while (HeapTuple tuple = call([&] { return heap_getnext(scan, ForwardScanDirection); })) {
      const auto* database = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple));
      // A limit of -2 marks one whose DROP was interrupted.
      if (database->datallowconn && !database->datistemplate && database->datconnlimit != -2)
        databases.insert(database->oid);
    }
    call([&] {
      table_endscan(scan);
      table_close(catalog, AccessShareLock);
    });
  });
  return databases;
}

// DROP, RENAME, SET TABLESPACE and use as a TEMPLATE lock the database, then wait five seconds for others to
// leave it. A worker cannot come back early, since connecting takes the same lock.
bool someone_needs_it_empty(Oid database) {
  LOCKTAG tag;
  SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, database, 0);
  return call([&] {
    if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL) return true;
    LockRelease(&tag, RowExclusiveLock, true);
    return false;
  });
}

class Launcher {
 public:
  Time step() {
    if (pg::take_overflow()) unvisited_ = true;
    if (unvisited_) visit_databases();
    Time next = kNever;
    std::set<Oid> slotted;
    for (const pg::SlotView& slot : pg::occupied_slots()) {
      slotted.insert(slot.database);
      next = std::min(next, tend(slot, children_[slot.database]));
    }
    for (auto child = children_.begin(); child != children_.end();)
      child = slotted.contains(child->first) || is_alive(child->second) ? std::next(child)
                                                                        : children_.erase(child);
    return unvisited_ ? std::min(next, now() + 1s) : next;
  }

 private:
  struct Child {
    BackgroundWorkerHandle* handle = nullptr;
    int starts = 0;  // in quick succession
    Time started;
    Time not_before;
  };

  void visit_databases() {
    unvisited_ = false;
    for (const Oid database : usable_databases()) {
      if (visited_.contains(database)) continue;
      if (pg::occupy_slot(database))
        visited_.insert(database);
      else
        unvisited_ = true;
    }
    if (!unvisited_) visited_.clear();
  }

  static bool is_alive(Child& child) {
    if (child.handle == nullptr) return false;
    pid_t pid = 0;
    if (call([&] { return GetBackgroundWorkerPid(child.handle, &pid); }) != BGWH_STOPPED) return true;
    pfree(std::exchange(child.handle, nullptr));
    return false;
  }

  static Time tend(const pg::SlotView& slot, Child& child) {
    const bool alive = is_alive(child);
    if (someone_needs_it_empty(slot.database)) {
      if (slot.worker != 0) kill(slot.worker, SIGTERM);
    } else if (!alive && slot.worker == 0) {
      if (now() < child.not_before) return child.not_before;
      start(slot.database, child);
    }
    return now() + kLockProbe;
  }

  static void start(Oid database, Child& child) {
    if (!usable_databases().contains(database)) return pg::free_slot(database);
    BackgroundWorker process = pg::describe_process("syncline_worker", "syncline worker");
    process.bgw_main_arg = ObjectIdGetDatum(database);
    child.handle = pg::launch_process(process);
    const bool started = child.handle != nullptr;
    pg::note_launch(database, started);
    child.starts = now() > child.started + 2 * kLongestRestart ? 1 : child.starts + 1;
    child.started = now();
    child.not_before = now() + backoff(started ? child.starts : 1, kLongestRestart);
  }

  std::map<Oid, Child> children_;
  std::set<Oid> visited_;
  bool unvisited_ = true;
};

void run_launcher() {
  pg::attach_launcher();
  Launcher launcher;
  for (;;) {
    pg::await(launcher.step(), -1);
    pg::reload_settings();
  }
}

}  // namespace

void register_launcher() {
  BackgroundWorker process = pg::describe_process("syncline_launcher", "syncline launcher");
  process.bgw_restart_time = 2;
  RegisterBackgroundWorker(&process);
}

}  // namespace syncline

extern "C" {
PGDLLEXPORT void syncline_launcher(Datum /*argument*/);
void syncline_launcher(Datum /*argument*/) {
  syncline::pg::start_background_process(InvalidOid);
  syncline::pg::entry(syncline::run_launcher);
}
}
