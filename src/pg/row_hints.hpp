// Where rows were last seen, by a hash of their key. Going straight there spares a descent of the index. Keys
// share slots, and other processes move rows, so whoever follows a hint checks what it finds.
#pragma once

#include <algorithm>
#include <array>

#include "pg/postgres.hpp"
#include "pg/value.hpp"

namespace syncline::pg {

class RowHint {
 public:
  explicit RowHint(ObjectId index) : hash_(index) {}

  void add(const Value& part) {
    const Value::Data& data = part.data();
    const uint64_t bits = std::holds_alternative<std::string>(data) ? hash(std::get<std::string>(data))
                          : std::holds_alternative<int64_t>(data)   ? std::get<int64_t>(data)
                          : std::holds_alternative<Time>(data)
                              ? std::get<Time>(data).time_since_epoch().count()
                              : 0;
    hash_ = (hash_ ^ bits) * 0x9E3779B97F4A7C15;
    hash_ ^= hash_ >> 32U;
  }

  // The slot that was set longest ago makes room.
  void set(ItemPointerData place) const {
    Slot* own = own_or_last();
    std::move_backward(bucket().data(), own, own + 1);
    bucket().front() = {place, tag()};
  }
  // Null if there is none.
  const ItemPointerData* place() const {
    const Slot* own = own_or_last();
    return own->tag == tag() ? &own->place : nullptr;
  }

 private:
  struct Slot {
    ItemPointerData place;
    uint16_t tag;
  };

  // With one slot to a hash, a sixth of 100,000 keys would lose theirs. Under an old snapshot, the index then
  // leads through every version of the row.
  using Bucket = std::array<Slot, 8>;

  uint16_t tag() const { return static_cast<uint16_t>(hash_ >> 48U) | 1U; }
  Bucket& bucket() const {
    // 4 MB, of which only the pages in use are resident
    alignas(sizeof(Bucket)) static std::array<Bucket, size_t{1} << 16U> buckets{};
    return buckets[hash_ % buckets.size()];
  }
  Slot* own_or_last() const {
    return std::find_if(bucket().data(), &bucket().back(),
                        [&](const Slot& slot) { return slot.tag == tag(); });
  }

  uint64_t hash_;
};

}  // namespace syncline::pg
