// Reading a source that no index serves. Each reading is then a scan, so a helper process makes it, and the
// worker takes its rows in slices. By then they may be older than their records.
#pragma once

#include <map>
#include <unordered_set>

#include "pg/helper.hpp"
#include "sync/sweep.hpp"

namespace syncline {

class SweepAside {
 public:
  SweepAside(int sync_id, Sweep::Yield yield);
  std::vector<Swept> take();

  pg::Helper helper;
  std::unordered_set<std::string> touched;  // marked or read since it began
};

class KeysAside {
 public:
  KeysAside(int sync_id, const Names& keys, Lane lane);
  std::vector<Swept> take();
  static void note(std::optional<Mark>& first, const Mark& mark) {
    if (!first) first = {mark.stamp, mark.lane, mark.cause};
  }

  const Time began = now();
  pg::Helper helper;
  std::map<std::string, std::optional<Mark>> keys;  // each with its first mark since then
};

// In the helper.
void sweep_for_worker(const Texts& job, const pg::Send& send);
void read_for_worker(const Texts& job, const pg::Send& send);

}  // namespace syncline
