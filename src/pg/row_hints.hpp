// Where rows were last seen, by a hash of their key. Going straight there spares a descent of the index. Keys
// share slots, and other processes move rows, so whoever follows a hint checks what it finds.
#pragma once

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

  void set(ItemPointerData place) const { slot() = {place, tag()}; }
  // Null if there is none.
  const ItemPointerData* place() const { return slot().tag == tag() ? &slot().place : nullptr; }

 private:
  struct Slot {
    ItemPointerData place;
    uint16_t tag;
  };

  uint16_t tag() const { return static_cast<uint16_t>(hash_ >> 48U) | 1U; }
  Slot& slot() const {
    static std::array<Slot, size_t{1} << 19U> slots{};  // 4 MB, of which only the pages in use are resident
    return slots[hash_ % slots.size()];
  }

  uint64_t hash_;
};

}  // namespace syncline::pg
