#include "transport/sender.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "transport/gate.hpp"
#include "transport/transfer.hpp"
#include "transport/upload.hpp"

namespace syncline {
namespace {

void check(CURLMcode result) {
  if (result != CURLM_OK) throw std::runtime_error(curl_multi_strerror(result));
}

}  // namespace

class Sender::Loop {
 public:
  explicit Loop(int max_connections) {
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || (multi_ = curl_multi_init()) == nullptr)
      throw std::runtime_error("could not initialize libcurl");
    check(curl_multi_setopt(multi_, CURLMOPT_MAX_TOTAL_CONNECTIONS, long{max_connections}));
    check(curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, long{max_connections}));
#if CURL_AT_LEAST_VERSION(8, 20, 0)
    // From this version on, lookups belong to the multi handle, whose cleanup would wait for a stuck one.
    check(curl_multi_setopt(multi_, CURLMOPT_QUICK_EXIT, 1L));
#endif
    if (pipe2(pipe_.data(), O_NONBLOCK | O_CLOEXEC) != 0)
      throw std::system_error(errno, std::generic_category(), "pipe");

    // The thread, and the resolver threads it starts, inherit the mask: PostgreSQL's handlers never run
    // there.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const std::shared_ptr<void> unblock(nullptr,
                                        [&](void*) { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    thread_ = std::thread([this] { run(); });
  }

  ~Loop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    curl_multi_wakeup(multi_);
    thread_.join();
    uploads_.clear();
    for (const auto& transfer : transfers_) curl_multi_remove_handle(multi_, transfer->handle());
    curl_multi_cleanup(multi_);
    for (const int end : pipe_) close(end);
  }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  void submit(Outgoing calls) {
    {
      const std::lock_guard lock(mutex_);
      std::move(calls.begin(), calls.end(), std::back_inserter(outgoing_));
    }
    curl_multi_wakeup(multi_);
  }

  void recall() {
    is_recalled_ = true;
    curl_multi_wakeup(multi_);
  }

  Finished collect() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    char byte = 0;
    if (!finished_.empty()) std::ignore = read(pipe_[0], &byte, 1);
    return std::exchange(finished_, {});
  }

  int descriptor() const { return pipe_[0]; }

 private:
  void run() noexcept {
    try {
      while (take_calls()) {
        const bool some_wait = open_gates();
        int running = 0;
        check(curl_multi_perform(multi_, &running));
        if (finish_calls() && some_wait) continue;
        const Duration patience = some_wait ? Gate::kLongestWait / 5 : 1h;
        check(curl_multi_poll(multi_, nullptr, 0, static_cast<int>(patience / 1ms), nullptr));
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      signal();
    }
  }

  bool take_calls() {
    const bool is_recalled = is_recalled_.exchange(false);  // first, so that its calls are among those taken
    Outgoing calls;
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) return false;
      calls.swap(outgoing_);
    }
    const Time time = now();
    for (Gate::Call& call : calls) {
      Gate& gate = gates_[call.second.admission.gate];
      call.second.file ? start_upload(call.first, std::move(call.second)) : gate.add(std::move(call), time);
    }
    if (is_recalled)
      for (auto& [number, gate] : gates_) gate.alarm(time);
    return true;
  }

  // True if some calls still wait.
  bool open_gates() {
    bool some_wait = false;
    const Time time = now();
    for (auto& [number, gate] : gates_) {
      for (const uint64_t id : gate.turn_back(time))
        deliver({{id, {.sent = false, .started = time, .ended = time, .turned_back = true}}});
      while (std::optional<Gate::Call> call = gate.admit()) start(gate, call->first, std::move(call->second));
      some_wait = some_wait || gate.has_waiting();
    }
    return some_wait;
  }

  void start(Gate& gate, uint64_t id, Request&& request) {
    if (idle_.empty()) idle_.push_back(transfers_.emplace_back(std::make_unique<Transfer>()).get());
    try {
      idle_.back()->prepare(id, std::move(request));
    } catch (const std::runtime_error& error) {
      // libcurl refused an option: that is this call's failure alone.
      const Response failure{
          .error = std::string("request: ") + error.what(), .sent = false, .started = now(), .ended = now()};
      gate.note_end(failure);
      return deliver({{id, failure}});
    }
    check(curl_multi_add_handle(multi_, idle_.back()->handle()));
    idle_.pop_back();
  }

  // A slow disk or SFTP server then holds up no HTTP call.
  void start_upload(uint64_t id, Request request) {
    uploads_.remove_if(
        [](const std::future<void>& done) { return done.wait_for(0s) == std::future_status::ready; });
    uploads_.push_back(std::async(std::launch::async, [this, id, request = std::move(request)]() mutable {
      Response response = upload(request, stopping_);
      request = {};
      deliver({{id, std::move(response)}});
    }));
  }

  // True if any ended.
  bool finish_calls() {
    Finished done;
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_, &left)) {
      Transfer* transfer = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
      Gate& gate = gates_.at(transfer->gate());
      gate.note_end(done.emplace_back(transfer->id(), transfer->finish(message->data.result)).second);
      check(curl_multi_remove_handle(multi_, transfer->handle()));
      idle_.push_back(transfer);
    }
    if (done.empty()) return false;
    deliver(std::move(done));
    return true;
  }

  // The pipe holds one byte exactly while something waits to be collected.
  void deliver(Finished done) {
    const std::lock_guard lock(mutex_);
    if (finished_.empty()) signal();
    std::move(done.begin(), done.end(), std::back_inserter(finished_));
  }

  void signal() { std::ignore = write(pipe_[1], "!", 1); }

  CURLM* multi_ = nullptr;
  std::array<int, 2> pipe_{};
  std::vector<std::unique_ptr<Transfer>> transfers_;
  std::vector<Transfer*> idle_;
  std::list<std::future<void>> uploads_;
  std::map<int, Gate> gates_;
  std::atomic<bool> is_recalled_ = false;

  std::mutex mutex_;  // guards the next four
  Outgoing outgoing_;
  Finished finished_;
  std::atomic<bool> stopping_ = false;
  std::exception_ptr failure_;

  std::thread thread_;
};

Sender::Sender(int max_connections) : loop_(std::make_unique<Loop>(max_connections)) {}
Sender::~Sender() = default;
void Sender::submit(Outgoing calls) { loop_->submit(std::move(calls)); }
void Sender::recall() { loop_->recall(); }
Sender::Finished Sender::collect() { return loop_->collect(); }
int Sender::descriptor() const { return loop_->descriptor(); }

}  // namespace syncline
