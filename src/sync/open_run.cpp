#include "sync/open_run.hpp"

#include "pg/sql.hpp"

namespace syncline {
namespace {

// Positions in syncline.export_row.
enum { kAction = 3, kData, kBefore, kBeforeAt, kForced };

}  // namespace

OpenRun::OpenRun(int sync_id)
    : number(pg::sql_value<int64_t>("SELECT syncline._open_run($1::int)", {sync_id})) {}

void OpenRun::add(Record& record, const Action& action, bool is_forced) {
  const bool removes = action.step == Step::remove;
  const Text before = std::exchange(record.accepted, removes ? Text() : dump(action.fields));
  pg::Stored stored;
  rows_.save(stored,
             {record.sync_id, number, record.key,
              std::string(removes  ? "D"
                          : before ? "C"
                                   : "A"),
              removes ? before : record.accepted, removes ? Text() : before, record.synced_at, is_forced});
  record.uncertain = false;
  record.notes.reset();
  record.run = number;
  record.sent_at = record.marked_at.value_or(now());
  record.synced_at = now();
  record.rest();
}

pg::Stored OpenRun::rewind(Record& record) {
  if (record.run != number) return {};
  pg::Stored stored = rows_.get("export_row_pkey", {record.sync_id, number, record.key}).value();
  record.accepted = stored.row[stored.row[kAction].text() == "D" ? kData : kBefore].as<Text>();
  record.synced_at = stored.row[kBeforeAt].as<std::optional<Time>>();
  record.uncertain = stored.row[kForced].get<bool>();
  record.marked_at = record.sent_at;
  record.source_hash = 0;
  record.run = 0;
  return stored;
}

void OpenRun::withdraw(Record& record) {
  pg::Stored stored = rewind(record);
  rows_.remove(stored);
}

}  // namespace syncline
