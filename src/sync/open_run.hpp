// A file sync's next run. The worker writes each change into it as soon as it has read it, and updates the
// record as if a vendor had accepted it, so an export has little left to do but number the run and render it.
#pragma once

#include "sync/record.hpp"

namespace syncline {

class OpenRun {
 public:
  explicit OpenRun(int sync_id);

  void add(Record& record, const Action& action, bool is_forced);
  // Sets the record back to what the partner has, if the run has a row for it. Returns that row.
  pg::Stored rewind(Record& record);
  void withdraw(Record& record);

  const int64_t number;

 private:
  pg::Table rows_{"export_row"};
};

}  // namespace syncline
