#include "pg/helper.hpp"

#include "pg/datum.hpp"
#include "pg/process.hpp"
#include "pg/transaction.hpp"

extern "C" {
#include "storage/dsm.h"
#include "storage/shm_mq.h"
}

namespace syncline::pg {
namespace {

constexpr size_t kQueueBytes = size_t{256} << 10U;
constexpr Duration kLongestWaitForSlot = 3s;

// A segment has this, the queue, and the job.
struct alignas(MAXIMUM_ALIGNOF) Header {
  Oid database;
  size_t job_bytes;
};

// The first byte of each message.
constexpr char kResult = 'R';
constexpr char kFailure = 'F';
constexpr char kEnd = 'E';

int running = 0;

Header* header_of(dsm_segment* segment) { return static_cast<Header*>(dsm_segment_address(segment)); }
shm_mq* queue_of(dsm_segment* segment) { return reinterpret_cast<shm_mq*>(header_of(segment) + 1); }
char* job_of(dsm_segment* segment) { return reinterpret_cast<char*>(queue_of(segment)) + kQueueBytes; }

}  // namespace

struct Helper::State {
  std::string job;
  Time asked = now();
  dsm_segment* segment = nullptr;
  shm_mq_handle* queue = nullptr;
  BackgroundWorkerHandle* process = nullptr;
  std::string message;
  std::optional<Error> failure;
  bool done = false;

  void make_segment() {
    segment = dsm_create(sizeof(Header) + kQueueBytes + job.size(), 0);
    dsm_pin_mapping(segment);
    *header_of(segment) = {MyDatabaseId, job.size()};
    memcpy(job_of(segment), job.data(), job.size());
    shm_mq_set_receiver(shm_mq_create(queue_of(segment), kQueueBytes), MyProc);
    queue = shm_mq_attach(queue_of(segment), segment, nullptr);
    // Also when the worker exits, so that no helper keeps its database from being dropped.
    on_dsm_detach(
        segment,
        [](dsm_segment*, Datum self) {
          const auto* state = reinterpret_cast<State*>(self);
          if (state->process != nullptr && !state->done) TerminateBackgroundWorker(state->process);
        },
        PointerGetDatum(this));
  }

  void start() {
    // Half of the server's slots stay for parallel queries, replication and other databases.
    if (running >= std::max(max_worker_processes / 2, 1)) {
      asked = now();
      return;
    }
    MemoryContext context = MemoryContextSwitchTo(TopMemoryContext);
    const std::shared_ptr<void> restore(nullptr, [&](void*) { MemoryContextSwitchTo(context); });
    call([&] {
      if (segment == nullptr) make_segment();
      BackgroundWorker description = describe_process("syncline_helper", "syncline helper");
      description.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
      description.bgw_notify_pid = MyProcPid;
      if (RegisterDynamicBackgroundWorker(&description, &process)) shm_mq_set_handle(queue, process);
    });
    if (process != nullptr)
      ++running;
    else if (running == 0 && now() > asked + kLongestWaitForSlot)
      throw Error("53400", "there is no free worker slot for a helper process",
                  "Raise max_worker_processes and restart the server.");
  }

  void receive() {
    Size length = 0;
    void* bytes = nullptr;
    const shm_mq_result result = call([&] { return shm_mq_receive(queue, &length, &bytes, true); });
    if (result == SHM_MQ_DETACHED)
      throw Error("57P01", "a helper process was stopped before it had finished");
    if (result == SHM_MQ_SUCCESS) message.assign(static_cast<const char*>(bytes), length);
  }
};

Helper::Helper(const Texts& job) : state_(std::make_unique<State>()) { pack(job, state_->job); }

Helper::~Helper() {
  if (state_->queue != nullptr) shm_mq_detach(state_->queue);
  if (state_->segment != nullptr) dsm_detach(state_->segment);
  if (state_->process == nullptr) return;
  pfree(state_->process);
  --running;
}

Time Helper::due() const {
  State& s = *state_;
  if (s.done || s.failure || !s.message.empty()) return kAlways;
  try {
    if (s.process == nullptr) s.start();
    if (s.process != nullptr) s.receive();
  } catch (const std::exception&) {
    s.failure = current_error();
  }
  // The helper sets our latch; only a slot that comes free does not.
  return s.failure || !s.message.empty() ? kAlways : now() + (s.process == nullptr ? 100ms : 1h);
}

Lines Helper::take() {
  State& s = *state_;
  due();
  if (s.failure) throw Error(*s.failure);
  if (s.message.empty()) return {};
  const std::string message = std::exchange(s.message, {});
  Lines lines;
  for (std::string_view rest = std::string_view(message).substr(1); !rest.empty();)
    lines.push_back(unpack_line(rest));
  s.done = message[0] != kResult;
  if (message[0] != kFailure) return lines;
  const Texts& parts = lines.at(0);
  throw Error(parts.at(0).value_or(""), parts.at(1).value_or(""), parts.at(2).value_or(""));
}

bool Helper::done() const { return state_->done; }

void serve_as_helper(uintptr_t segment_id, void (*work)(const Texts& job, const Send& send)) {
  dsm_segment* segment = dsm_attach(DatumGetUInt32(segment_id));
  if (segment == nullptr) return;  // the worker no longer wants it
  shm_mq_set_sender(queue_of(segment), MyProc);
  shm_mq_handle* queue = shm_mq_attach(queue_of(segment), segment, nullptr);
  start_background_process(header_of(segment)->database);
  entry([&] {
    const auto send = [&](char kind, const Lines& lines) {
      std::string bytes(1, kind);
      for (const Texts& line : lines) pack(line, bytes);
      if (call([&] { return shm_mq_send(queue, bytes.size(), bytes.data(), false, true); }) ==
          SHM_MQ_DETACHED)
        proc_exit(0);
    };
    try {
      pin_worker_settings();
      std::string_view job(job_of(segment), header_of(segment)->job_bytes);
      work(unpack_line(job), [&](const Lines& lines) {
        if (!lines.empty()) send(kResult, lines);
      });
    } catch (const std::exception&) {
      const Error error = current_error();
      return send(kFailure, {{error.code, error.message, error.hint}});
    }
    send(kEnd, {});
  });
}

}  // namespace syncline::pg
