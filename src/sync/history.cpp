#include "sync/history.hpp"

#include "pg/table.hpp"

namespace syncline {
namespace {

constexpr size_t kCallsAtOnce = 128;
// Positions in syncline.call.
enum { kSyncId = 1, kKey = 2, kAt = 3, kKept = 13 };
using Last = pg::Table::Last;

// Removes the one that was kept for its record before.
bool is_its_records_last(pg::Table& calls, pg::Table& records, const pg::Row& call) {
  if (call[kKey].is_null()) return false;
  const pg::Row place{call[kSyncId], call[kKey], call[kAt]};
  for (pg::Stored& earlier : calls.find("call_kept", place, 1, Last::before)) calls.remove(earlier);
  return calls.find("call_key", place, 1, Last::after).empty() &&
         records.get("record_pkey", {call[kSyncId], call[kKey]});
}

}  // namespace

bool HistoryPruner::prune(int destination_id, Time cutoff) {
  if (now() > start_over_at_) {
    reached_ = kAlways;
    start_over_at_ = now() + 1h;
  }
  pg::Table calls("call");
  pg::Table records("record", {"record_pkey"});
  std::vector<pg::Stored> oldest =
      calls.find("call_at", {destination_id, reached_}, kCallsAtOnce, Last::from);
  for (pg::Stored& call : oldest) {
    if (call.row[kAt].get<Time>() >= cutoff) return false;
    reached_ = call.row[kAt].get<Time>();
    if (is_its_records_last(calls, records, call.row)) {
      pg::Row kept = call.row;
      kept[kKept] = true;
      calls.save(call, std::move(kept));
    } else {
      calls.remove(call);
    }
  }
  return oldest.size() == kCallsAtOnce;
}

}  // namespace syncline
