#include "broker/errands.hpp"

namespace syncline {
namespace {

constexpr size_t kLargestBatch = 64;
// A helper stays for the next few messages, but gives its slot up now and then.
constexpr Duration kHelperLife = 2s;

}  // namespace

Time Errands::due() const {
  if (!heard_.empty()) return kAlways;
  if (!helper_) return kNever;
  return helper_->done() ? helper_until_ : helper_->due();
}

const std::map<int64_t, Handled>& Errands::hear() {
  if (!helper_) return heard_;
  try {
    while (!helper_->done() && helper_->due() == kAlways)
      for (const Texts& line : helper_->take()) {
        Handled handled = Handled::from(line);
        std::erase(unheard_, handled.message_id);
        heard_[handled.message_id] = std::move(handled);
      }
    if (!helper_->done()) return heard_;
    if (const std::optional<Time> began = std::exchange(handed_at_, std::nullopt))
      batch_ = now() < *began + kLongestBatch ? std::min(2 * batch_, kLargestBatch)
                                              : std::max<size_t>(batch_ / 4, 1);
  } catch (const Error& error) {
    // Only the one that it may have been working on has had its attempt.
    if (!unheard_.empty()) heard_[unheard_[0]].failure.emplace("57000", error.summary());
    helper_until_ = kAlways;
  }
  for (const int64_t id : std::exchange(unheard_, {})) heard_.try_emplace(id);
  if (now() >= helper_until_) helper_.reset();
  return heard_;
}

void Errands::keep(const Delivery& delivery, std::string body) {
  if (kept_.size() >= 2 * kLargestBatch) kept_.clear();  // of deliveries that have since been cancelled
  kept_[delivery.message_id] = {delivery.edited, std::move(body)};
}

Text Errands::take_kept(const Delivery& delivery) {
  auto kept = kept_.extract(delivery.message_id);
  return kept && kept.mapped().first == delivery.edited ? Text(std::move(kept.mapped().second)) : Text();
}

void Errands::committed(int routing_id) {
  heard_.clear();
  if (added_.empty()) return;
  Texts job{"handle", std::to_string(routing_id)};
  for (const auto& [message_id, attempt] : std::exchange(added_, {})) {
    job.insert(job.end(), {std::to_string(message_id), std::to_string(attempt)});
    unheard_.push_back(message_id);
  }
  handed_at_ = now();
  if (helper_) return helper_->give(job);
  helper_.emplace(job, true);
  helper_until_ = now() + kHelperLife;
}

}  // namespace syncline
