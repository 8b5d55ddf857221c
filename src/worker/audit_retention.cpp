#include "worker/audit_retention.hpp"

#include "pg/guard.hpp"
#include "pg/sql.hpp"
#include "pg/transaction.hpp"

namespace syncline {

void AuditRetention::work() try {
  if (due() > now()) return;
  if (!helper_) {
    next_ = kNever;
    helper_.emplace(Texts{"audits"});
    return;
  }
  for (const Texts& line : helper_->take())
    next_ = std::min(next_, Time(Duration(std::stoll(line.at(0).value_or("")))));
  if (helper_->done()) helper_.reset();
} catch (const Error& error) {
  helper_.reset();
  next_ = now() + 1min;
  pg::log("could not apply the retention of audit tables: " + error.summary());
}

void prune_audits_for_worker(const Texts& /*job*/, const pg::Send& send) {
  Time again;
  // It gives its slot up now and then.
  for (const Time until = now() + 1s; again <= now() && now() < until;)
    pg::transaction("applying audit retention",
                    [&] { again = pg::sql_value<Time>("SELECT syncline._prune_audits()"); });
  send({{std::to_string(again.time_since_epoch().count())}});
}

}  // namespace syncline
