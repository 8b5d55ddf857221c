// The worker's side of one routing's helper process, which runs its handler, and its filter and transform
// when those are slow.
#pragma once

#include <map>

#include "broker/handler.hpp"
#include "broker/lanes.hpp"

namespace syncline {

class Errands {
 public:
  // How many more deliveries this transaction may add.
  size_t room() const { return helper_ && !helper_->done() ? 0 : batch_ - std::min(batch_, added_.size()); }
  void add(int64_t message_id, int attempt) { added_.emplace_back(message_id, attempt); }

  // When hear() may have something to do.
  Time due() const;
  // By message id. They come again until a transaction commits.
  const std::map<int64_t, Handled>& hear();

  // A body for which there was no quota. Making it again at each opening, the routing would always come last.
  void keep(const Delivery& delivery, std::string body);
  Text take_kept(const Delivery& delivery);
  void forget_kept() { kept_.clear(); }

  // Hands over what was added.
  void committed(int routing_id);
  void aborted() { added_.clear(); }

 private:
  std::optional<pg::Helper> helper_;
  Time helper_until_;
  std::vector<std::pair<int64_t, int>> added_;
  std::vector<int64_t> unheard_;  // in the order in which it takes them
  std::optional<Time> handed_at_;
  size_t batch_ = 1;  // what is handed over cannot be cancelled or paused, so only quick code gets many
  std::map<int64_t, Handled> heard_;
  std::map<int64_t, std::pair<Text, std::string>> kept_;  // with the edit that it was made from
};

}  // namespace syncline
