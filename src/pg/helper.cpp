#include "pg/helper.hpp"

#include <set>

#include "pg/datum.hpp"
#include "pg/mailbox.hpp"
#include "pg/process.hpp"
#include "pg/transaction.hpp"

namespace syncline::pg {
namespace {

constexpr Duration kLongestWaitForSlot = 3s;

int running = 0;
uint64_t tickets = 0;

// Slots go to urgent jobs, then to those that have waited longest. Never destroyed, like the worker that owns
// the helpers.
std::set<std::pair<bool, uint64_t>>& waiting() {
  static auto& tickets_waiting = *new std::set<std::pair<bool, uint64_t>>;
  return tickets_waiting;
}

}  // namespace

Helper::Helper(const Texts& job, bool is_urgent) : ticket_(!is_urgent, ++tickets), job_(job) {
  waiting().insert(ticket_);
}

Helper::~Helper() {
  waiting().erase(ticket_);
  if (!started_) return;
  --running;
  if (done_ && channel_) channel_->release();  // it leaves by itself
}

void Helper::start() const {
  // Half of the server's slots stay for parallel queries, replication and other databases.
  if (running + std::distance(waiting().begin(), waiting().find(ticket_)) >=
      std::max(max_worker_processes / 2, 2) - (ticket_.first ? 1 : 0)) {
    asked_ = now();
    return;
  }
  Channel& channel = channel_ ? *channel_ : channel_.emplace();
  BackgroundWorker description = describe_process("syncline_helper", "syncline helper");
  description.bgw_main_arg = UInt32GetDatum(channel.handle());
  memcpy(description.bgw_extra, &MyDatabaseId, sizeof MyDatabaseId);
  BackgroundWorkerHandle* process = launch_process(description);
  if (process == nullptr && running == 0 && now() > asked_ + kLongestWaitForSlot)
    throw Error("53400", "there is no free worker slot for a helper process",
                "Raise max_worker_processes and restart the server.");
  if (process == nullptr) return;
  started_ = true;
  ++running;
  waiting().erase(ticket_);
  channel.bind_to(process);
  channel.send({std::exchange(job_, {})});
}

Time Helper::due() const {
  if (done_ || failure_) return kAlways;
  try {
    if (!started_) start();
    // The helper sets our latch; only a slot that comes free does not.
    return !started_ ? now() + 100ms : channel_.value().poll() ? kAlways : now() + 1h;
  } catch (const std::exception&) {
    failure_ = current_error();
    return kAlways;
  }
}

Lines Helper::take() {
  if (due() != kAlways || done_) return {};
  if (failure_) throw Error(*failure_);
  if (channel_.value().is_closed())
    throw Error("57P01", "a helper process was stopped before it had finished");
  done_ = true;  // if what comes is an error
  Lines lines = channel_.value().receive().value_or(Lines());
  done_ = lines.empty();
  return lines;
}

void Helper::give(const Texts& job) {
  done_ = false;
  channel_.value().send({job});
}

void serve_as_helper(uint32_t channel_handle, void (*work)(const Texts& job, const Send& send)) {
  Oid database = InvalidOid;
  memcpy(&database, MyBgworkerEntry->bgw_extra, sizeof database);
  start_background_process(database);
  entry([&] {
    const std::unique_ptr<Channel> channel = Channel::join(channel_handle);
    if (!channel) return;
    pin_worker_settings();
    const Send send = [&](const Lines& lines) {
      if (!lines.empty()) channel->send(lines);
      for (; !channel->all_sent(); channel->poll()) nap(1s);
    };
    for (;; reload_settings()) {
      while (!channel->poll()) nap(1s);
      const std::optional<Lines> job = channel->receive();
      if (!job) return;
      try {
        work(job->at(0), send);
        channel->send({});
      } catch (const std::exception&) {
        channel->send_error(current_error());
      }
    }
  });
}

}  // namespace syncline::pg
