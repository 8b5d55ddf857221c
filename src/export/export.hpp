// Delta files. A file sync has the same records as any other; instead of calls, `cut` writes the ones that
// differ into a numbered run, which the worker then delivers.
#pragma once

#include "sync/sync.hpp"

namespace syncline {

struct Run {
  int64_t number = 0;
  int64_t added = 0;
  int64_t changed = 0;
  int64_t removed = 0;
};

// cut.cpp. A scheduled run, in a helper process.
void cut_for_worker(const Texts& job, const pg::Send& send);

// render.cpp. Turns a run's rows into the bytes of its file, and reports on it.
Run render_run(const Sync& sync, int64_t number, bool full, int64_t omitted, Time started);

// delivery.cpp: the worker's tasks.
void cut_on_schedule(Sync& sync);
void deliver_run(Sync& sync);
void settle_delivery(Sync& sync);

}  // namespace syncline
