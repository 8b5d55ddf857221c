#include "pg/mailbox.hpp"

#include "pg/datum.hpp"

namespace syncline::pg {
namespace {

constexpr size_t kSlots = 256;

struct Slot {
  Oid database = InvalidOid;
  Latch* worker = nullptr;
  int pid = 0;
  bool unread = false;
  bool no_process = false;
  std::array<char, 256> error{};
  Mail mail;
  std::array<uint32_t, 16> callers{};
  uint64_t served = 0;
  Time served_stamp;
};

struct Shared {
  slock_t mutex;
  Latch* launcher = nullptr;
  bool overflow = false;
  uint64_t tickets = 0;
  std::array<Slot, kSlots> slots;
};

Shared* shared = nullptr;
std::optional<Mail> outgoing;
bool outgoing_due = false;
shmem_request_hook_type next_request_hook = nullptr;
shmem_startup_hook_type next_startup_hook = nullptr;

// Holders only read and assign a few words.
struct Locked {
  Locked() { SpinLockAcquire(&shared->mutex); }
  ~Locked() { SpinLockRelease(&shared->mutex); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
};

Slot* find_slot(Oid database) {
  for (Slot& slot : shared->slots)
    if (slot.database == database) return &slot;
  return nullptr;
}

Slot* find_or_occupy(Oid database) {
  Slot* slot = find_slot(database);
  if (slot == nullptr && (slot = find_slot(InvalidOid)) != nullptr) slot->database = database;
  if (slot == nullptr) shared->overflow = true;
  return slot;
}

bool replace_caller(uint32_t from, uint32_t to) {
  const Locked locked;
  Slot* slot = find_or_occupy(MyDatabaseId);
  if (slot == nullptr) return false;
  auto* found = std::find(slot->callers.begin(), slot->callers.end(), from);
  if (found != slot->callers.end()) *found = to;
  return found != slot->callers.end();
}

void detach(int /*code*/, Datum /*argument*/) {
  const Locked locked;
  if (shared->launcher == &MyProc->procLatch) shared->launcher = nullptr;
  for (Slot& slot : shared->slots)
    if (slot.worker == &MyProc->procLatch) slot.worker = nullptr;
}

void wait_for(Duration length, int descriptor) {
  const int events =
      WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH | (descriptor < 0 ? 0 : WL_SOCKET_READABLE);
  const long milliseconds = std::chrono::ceil<std::chrono::milliseconds>(length).count();
  call([&] {
    if (milliseconds > 0) WaitLatchOrSocket(MyLatch, events, descriptor, milliseconds, PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
  });
}

}  // namespace

void request_shared_memory() {
  next_request_hook = shmem_request_hook;
  shmem_request_hook = [] {
    if (next_request_hook != nullptr) next_request_hook();
    RequestAddinShmemSpace(sizeof(Shared));
  };
  next_startup_hook = shmem_startup_hook;
  shmem_startup_hook = [] {
    if (next_startup_hook != nullptr) next_startup_hook();
    bool found = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    shared = static_cast<Shared*>(ShmemInitStruct("syncline", sizeof(Shared), &found));
    if (!found) {
      new (shared) Shared{};
      SpinLockInit(&shared->mutex);
    }
    LWLockRelease(AddinShmemInitLock);
  };
}

WorkerState worker_state() {
  if (shared == nullptr) return WorkerState::not_preloaded;
  const Locked locked;
  const Slot* slot = find_slot(MyDatabaseId);
  if (slot != nullptr && slot->worker != nullptr) return WorkerState::running;
  const bool refused = slot != nullptr ? slot->no_process : find_slot(InvalidOid) == nullptr;
  return refused ? WorkerState::no_slot : WorkerState::starting;
}

std::string worker_error() {
  decltype(Slot::error) error{};
  if (shared != nullptr) {
    const Locked locked;
    if (const Slot* slot = find_slot(MyDatabaseId)) error = slot->error;
  }
  return storable(error.data());
}

void report_worker_error(const std::string& message) {
  const Locked locked;
  if (Slot* slot = find_slot(MyDatabaseId)) strlcpy(slot->error.data(), message.c_str(), slot->error.size());
}

void post(const Mail& mail) noexcept {
  if (shared == nullptr) return;
  Latch* wake = nullptr;
  {
    const Locked locked;
    Slot* slot = find_or_occupy(MyDatabaseId);
    if (slot == nullptr) return;
    slot->mail.written.add(mail.written);
    slot->mail.prepared |= mail.prepared;
    slot->mail.work |= mail.work;
    slot->mail.queues |= mail.queues;
    slot->mail.ticket = std::max(slot->mail.ticket, mail.ticket);
    if (mail.check_destination != 0) slot->mail.check_destination = mail.check_destination;
    if (mail.rescan_sync != 0) slot->mail.rescan_sync = mail.rescan_sync;
    // Only the first writer since the worker last looked pays for the signal.
    if (!slot->unread) wake = slot->worker != nullptr ? slot->worker : shared->launcher;
    slot->unread = true;
  }
  if (wake != nullptr) SetLatch(wake);
}

Mail& mail_at_commit() { return outgoing ? *outgoing : outgoing.emplace(); }

void register_commit_mail() {
  RegisterXactCallback(
      [](XactEvent event, void*) {
        if (!outgoing) return;
        if (event == XACT_EVENT_ABORT) outgoing.reset();
        if (event == XACT_EVENT_PREPARE) outgoing->prepared = true;
        outgoing_due = event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE;
      },
      nullptr);
  // Later than the commit callback, so that the worker finds invalidations sent and locks free.
  RegisterResourceReleaseCallback(
      [](ResourceReleasePhase phase, bool, bool, void*) {
        if (!outgoing_due || phase != RESOURCE_RELEASE_AFTER_LOCKS) return;
        if (outgoing) post(*outgoing);
        outgoing.reset();
        outgoing_due = false;
      },
      nullptr);
}

uint64_t take_ticket() {
  Mail mail;
  {
    const Locked locked;
    mail.ticket = ++shared->tickets;
  }
  post(mail);
  return mail.ticket;
}

std::optional<Time> ticket_served(uint64_t ticket) {
  const Locked locked;
  const Slot* slot = find_slot(MyDatabaseId);
  if (slot == nullptr || slot->served < ticket) return std::nullopt;
  return slot->served_stamp;
}

bool call_worker(uint32_t channel) {
  const bool noted = replace_caller(0, channel);
  post({});
  return noted;
}

void hang_up(uint32_t channel) noexcept { replace_caller(channel, 0); }

std::optional<uint32_t> take_caller() {
  const Locked locked;
  if (Slot* slot = find_slot(MyDatabaseId))
    for (uint32_t& caller : slot->callers)
      if (caller != 0) return std::exchange(caller, 0);
  return std::nullopt;
}

void nap(Duration length) { wait_for(length, PGINVALID_SOCKET); }

bool attach_worker() {
  call([] { before_shmem_exit(detach, 0); });
  const Locked locked;
  Slot* slot = find_slot(MyDatabaseId);
  if (slot == nullptr || slot->worker != nullptr) return false;
  slot->worker = &MyProc->procLatch;
  slot->pid = MyProcPid;
  slot->error = {};
  return true;
}

Mail collect_mail() {
  const Locked locked;
  Slot* slot = find_slot(MyDatabaseId);
  if (slot == nullptr) return {};
  const Mail mail = slot->mail;
  slot->mail = {.ticket = mail.ticket};  // a ticket outlives the worker that saw it
  slot->unread = false;
  return mail;
}

void serve_ticket(uint64_t ticket, Time stamp) {
  const Locked locked;
  Slot* slot = find_slot(MyDatabaseId);
  if (slot == nullptr || slot->served >= ticket) return;
  slot->served = ticket;
  slot->served_stamp = stamp;
}

bool retire_worker() {
  const Locked locked;
  Slot* slot = find_slot(MyDatabaseId);
  if (slot != nullptr && slot->unread) return false;
  if (slot != nullptr) *slot = {};
  return true;
}

void await(Time until, int descriptor) { wait_for(std::min<Duration>(until - now(), 1h), descriptor); }

void attach_launcher() {
  call([] { before_shmem_exit(detach, 0); });
  const Locked locked;
  shared->launcher = &MyProc->procLatch;
}

std::vector<SlotView> occupied_slots() {
  std::vector<SlotView> views;
  views.reserve(kSlots);  // nothing may be allocated under the lock
  const Locked locked;
  for (const Slot& slot : shared->slots)
    if (slot.database != InvalidOid) views.push_back({slot.database, slot.worker != nullptr ? slot.pid : 0});
  return views;
}

bool occupy_slot(ObjectId database) {
  const Locked locked;
  return find_or_occupy(database) != nullptr;
}

void free_slot(ObjectId database) {
  const Locked locked;
  if (Slot* slot = find_slot(database); slot != nullptr && slot->worker == nullptr) *slot = {};
}

void note_launch(ObjectId database, bool started) {
  const Locked locked;
  if (Slot* slot = find_slot(database)) slot->no_process = !started;
}

bool take_overflow() {
  const Locked locked;
  return std::exchange(shared->overflow, false);
}

}  // namespace syncline::pg
