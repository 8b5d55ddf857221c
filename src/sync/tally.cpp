#include "sync/tally.hpp"

#include <map>

#include "pg/sql.hpp"
#include "sync/record.hpp"

namespace syncline {

// syncline._tally() does the same for the rows that SQL inserts and deletes.
void Tally::count(const pg::Row& record, int64_t run, int sign) {
  Counts& counts = run == 0 ? settled_ : open_;
  counts.run = run;
  counts.by_state.at(!record[Record::kMarkedAt].is_null()       ? 0
                     : !record[Record::kProblemKinds].is_null() ? 2
                     : record[Record::kPresent].get<bool>()     ? 1
                                                                : 3) += sign;
  if (run != 0 && sign > 0) counts.since = std::min(counts.since, record[Record::kSentAt].get<Time>());
}

void Tally::save(int sync_id) {
  static auto& folded_at = *new std::map<int, Time>;
  for (const Counts& counts : {settled_, open_}) {
    if (counts.by_state == decltype(counts.by_state){}) continue;
    const auto [pending, synced, rejected, removed] = counts.by_state;
    pg::Table("tally").insert({sync_id, counts.run, pending, synced, rejected, removed, counts.since});
    if (now() < folded_at[sync_id] + 2s) continue;
    pg::sql("SELECT syncline._fold_tally($1::int)", {sync_id});
    folded_at[sync_id] = now();
  }
}

}  // namespace syncline
