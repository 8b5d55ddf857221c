// Applies the audit tables' retention in a helper, since each may have slow triggers or a held lock.
#pragma once

#include "pg/helper.hpp"

namespace syncline {

class AuditRetention {
 public:
  // After definitions have been loaded.
  void want(bool is_wanted) { next_ = is_wanted ? kAlways : kNever; }
  Time due() const { return helper_ ? helper_->due() : next_; }
  // It never throws, and needs no transaction.
  void work();

 private:
  Time next_ = kNever;
  std::optional<pg::Helper> helper_;
};

void prune_audits_for_worker(const Texts& job, const pg::Send& send);

}  // namespace syncline
