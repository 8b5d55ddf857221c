#pragma once

#include <span>

#include "sync/sync.hpp"

namespace syncline {

struct Task {
  const char* activity;  // shown in pg_stat_activity
  Lane lane;             // every live task that is due runs before the next bulk one
  Time (*due)(const Sync&);
  void (*run)(Sync&);
  // The process that it has handed its work to, if any. The task is then due when that has something to say.
  const pg::Helper* (*helper)(const Sync&) = [](const Sync&) -> const pg::Helper* { return nullptr; };
  // Drops what a failed run left in memory.
  void (*undo)(Sync&) = [](Sync&) {};
};

void settle(Sync& sync);

// In the order in which a change passes through them.
std::span<const Task> sync_tasks();

}  // namespace syncline
