#include "pg/channel.hpp"

#include "pg/datum.hpp"

extern "C" {
#include "storage/dsm.h"
#include "storage/shm_mq.h"
}

namespace syncline::pg {
namespace {

constexpr size_t kQueueBytes = size_t{128} << 10U;
// The first byte of each message.
constexpr char kLines = 'L';
constexpr char kError = 'E';

}  // namespace

struct Channel::State {
  dsm_segment* segment = nullptr;
  shm_mq_handle* out = nullptr;
  shm_mq_handle* in = nullptr;
  BackgroundWorkerHandle* process = nullptr;
  bool released = false;
  bool closed = false;
  std::deque<std::string> outbox;
  std::string inbox;

  void attach(bool is_maker) {
    MemoryContext context = MemoryContextSwitchTo(TopMemoryContext);
    const std::shared_ptr<void> restore(nullptr, [&](void*) { MemoryContextSwitchTo(context); });
    call([&] {
      dsm_pin_mapping(segment);
      const auto queue = [&](bool first) {
        void* address = static_cast<char*>(dsm_segment_address(segment)) + (first ? 0 : kQueueBytes);
        return is_maker ? shm_mq_create(address, kQueueBytes) : static_cast<shm_mq*>(address);
      };
      shm_mq* sending = queue(is_maker);
      shm_mq* receiving = queue(!is_maker);
      shm_mq_set_sender(sending, MyProc);
      shm_mq_set_receiver(receiving, MyProc);
      out = shm_mq_attach(sending, segment, nullptr);
      in = shm_mq_attach(receiving, segment, nullptr);
    });
  }

  void post(char kind, const Lines& lines) {
    std::string& bytes = outbox.emplace_back(1, kind);
    for (const Texts& line : lines) pack(line, bytes);
    flush();
  }

  void flush() {
    while (!outbox.empty() && call([&] {
                                return shm_mq_send(out, outbox[0].size(), outbox[0].data(), true, true);
                              }) != SHM_MQ_WOULD_BLOCK)
      outbox.pop_front();
  }
};

Channel::Channel(std::unique_ptr<State> state) : state_(std::move(state)) {}

Channel::Channel() : state_(std::make_unique<State>()) {
  state_->segment = call([] { return dsm_create(2 * kQueueBytes, 0); });
  state_->attach(true);
}

std::unique_ptr<Channel> Channel::join(uint32_t handle) {
  auto state = std::make_unique<State>();
  state->segment = call([&] { return dsm_attach(handle); });
  if (state->segment == nullptr) return nullptr;
  state->attach(false);
  return std::unique_ptr<Channel>(new Channel(std::move(state)));
}

Channel::~Channel() {
  shm_mq_detach(state_->out);
  shm_mq_detach(state_->in);
  dsm_detach(state_->segment);
  if (state_->process != nullptr) pfree(state_->process);
}

uint32_t Channel::handle() const { return dsm_segment_handle(state_->segment); }

void Channel::bind_to(BackgroundWorkerHandle* process) {
  state_->process = process;
  shm_mq_set_handle(state_->in, process);
  call([&] {
    on_dsm_detach(
        state_->segment,
        [](dsm_segment*, Datum self) {
          const auto* state = reinterpret_cast<State*>(self);
          if (!state->released) TerminateBackgroundWorker(state->process);
        },
        PointerGetDatum(state_.get()));
  });
}

void Channel::release() { state_->released = true; }

void Channel::send(const Lines& lines) { state_->post(kLines, lines); }

void Channel::send_error(const Error& error) {
  state_->post(kError, {{error.code, error.message, error.hint}});
}

bool Channel::poll() {
  State& s = *state_;
  s.flush();
  if (s.closed || !s.inbox.empty()) return true;
  Size length = 0;
  void* bytes = nullptr;
  const shm_mq_result result = call([&] { return shm_mq_receive(s.in, &length, &bytes, true); });
  s.closed = result == SHM_MQ_DETACHED;
  if (result == SHM_MQ_SUCCESS) s.inbox.assign(static_cast<const char*>(bytes), length);
  return result != SHM_MQ_WOULD_BLOCK;
}

bool Channel::all_sent() const { return state_->outbox.empty(); }

bool Channel::is_closed() const { return state_->closed; }

std::optional<Lines> Channel::receive() {
  if (!poll() || state_->closed) return std::nullopt;
  const std::string message = std::exchange(state_->inbox, {});
  Lines lines;
  for (std::string_view rest = std::string_view(message).substr(1); !rest.empty();)
    lines.push_back(unpack_line(rest));
  if (message[0] == kLines) return lines;
  const Texts& parts = lines.at(0);
  throw Error(parts.at(0).value_or(""), parts.at(1).value_or(""), parts.at(2).value_or(""));
}

}  // namespace syncline::pg
