// For each key of a sync, the digest of the row last read and whether a sweep has met the key: 16 bytes a
// slot. Probing this instead of the records' index is what makes an unchanged row cheap.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace syncline {

class Digests {
 public:
  enum class Sight { unchanged, differs, again };

  // Before any is added.
  void reserve(size_t keys) { slots_.resize(std::max(slots_.size(), std::bit_ceil(keys * 4 / 3 + 1))); }

  // Key hashes with their digests. Together, so that their cache misses overlap.
  void add(const std::vector<std::pair<uint64_t, int64_t>>& keys) {
    constexpr size_t kAhead = 16;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size()) expect(keys[i + kAhead].first);
      slot_for(keys[i].first).digest = keys[i].second;
    }
    unseen_ += keys.size();
  }

  void expect(uint64_t key_hash) const { __builtin_prefetch(&slots_[home(key_hash)]); }

  Sight see(uint64_t key_hash, int64_t digest) {
    const size_t before = used_;
    Slot& slot = slot_for(key_hash);
    if ((std::exchange(slot.tag, slot.tag | kSeen) & kSeen) != 0) return Sight::again;
    if (used_ > before) return Sight::differs;
    --unseen_;
    return slot.digest == digest ? Sight::unchanged : Sight::differs;
  }

  bool was_seen(uint64_t key_hash) const { return (slots_[position(key_hash)].tag & kSeen) != 0; }
  bool all_seen() const { return unseen_ == 0; }

  void unsee_all() {
    for (Slot& slot : slots_) slot.tag &= ~kSeen;
    unseen_ = used_;
  }

 private:
  static constexpr uint64_t kSeen = 1;
  static constexpr uint64_t kUsed = 2;

  struct Slot {
    uint64_t tag = 0;  // the key's hash, with the two flags in its lowest bits
    int64_t digest = 0;
  };

  size_t home(uint64_t key_hash) const { return (key_hash >> 2U) & (slots_.size() - 1); }

  size_t position(uint64_t key_hash) const {
    size_t at = home(key_hash);
    while (slots_[at].tag != 0 && (slots_[at].tag ^ key_hash) >> 2U != 0) at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  Slot& slot_for(uint64_t key_hash) {
    if (4 * used_ >= 3 * slots_.size())
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size())))
        if (slot.tag != 0) slots_[position(slot.tag)] = slot;
    Slot& slot = slots_[position(key_hash)];
    if (slot.tag == 0) {
      slot.tag = (key_hash & ~kSeen) | kUsed;
      ++used_;
    }
    return slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  size_t used_ = 0;
  size_t unseen_ = 0;
};

}  // namespace syncline
