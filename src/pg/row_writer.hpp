// Writes rows of one of our tables, and their index entries, as PostgreSQL writes its catalogs: with no plan,
// constraint or trigger.
#pragma once

#include <bitset>

#include "pg/postgres.hpp"

namespace syncline::pg {

// It holds only what a rollback frees.
class RowWriter {
 public:
  using Changed = std::bitset<64>;  // by column, from 0

  explicit RowWriter(Relation table);
  void close();

  // The row to write next.
  Datum* values() { return slot_->tts_values; }
  bool* nulls() { return slot_->tts_isnull; }
  // Inserts it, or puts it in place of `old`.
  HeapTuple write(HeapTuple old, Changed changed);
  void remove(HeapTuple tuple);

 private:
  void add_index_entries(HeapTuple tuple, bool is_update, Changed changed);

  Relation table_;
  bool is_held_back_ = false;
  EState* executor_ = nullptr;
  ResultRelInfo* target_ = nullptr;
  TupleTableSlot* slot_ = nullptr;
};

}  // namespace syncline::pg
