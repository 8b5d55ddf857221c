#include "transport/gate.hpp"

#include <utility>

namespace syncline {
namespace {

constexpr int kFailuresForAlarm = 3;

}  // namespace

void Gate::add(Call call, Time now) {
  (call.second.admission.is_bulk ? bulk_ : urgent_).push_back({std::move(call), now});
}

std::optional<Gate::Call> Gate::admit() {
  std::deque<Waiting>& line = urgent_.empty() ? bulk_ : urgent_;
  if (line.empty() || in_flight_ >= line.front().call.second.admission.most_in_flight) return std::nullopt;
  ++in_flight_;
  Call call = std::move(line.front().call);
  line.pop_front();
  return call;
}

void Gate::note_end(const Response& response) {
  --in_flight_;
  failures_ = response.status / 100 == 2 ? 0 : failures_ + 1;
  if (failures_ == 0) return;
  if (failures_ >= kFailuresForAlarm || response.status == 429 || !response.header("retry-after").empty())
    alarm(response.ended);
}

std::vector<uint64_t> Gate::turn_back(Time now) {
  std::vector<uint64_t> numbers;
  for (std::deque<Waiting>* line : {&urgent_, &bulk_}) {
    if (line->empty()) continue;
    const bool was_claimed_unaware = line->front().call.second.admission.heard_until < alarmed_at_;
    if (!was_claimed_unaware && now < line->front().since + kLongestWait) continue;
    for (Waiting& waiting : std::exchange(*line, {}))
      if (waiting.call.second.admission.is_ahead)
        numbers.push_back(waiting.call.first);
      else
        line->push_back(std::move(waiting));
  }
  return numbers;
}

}  // namespace syncline
