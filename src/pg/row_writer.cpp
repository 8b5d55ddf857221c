#include "pg/row_writer.hpp"

#include <span>

#include "pg/guard.hpp"
#include "pg/transaction.hpp"

namespace syncline::pg {
namespace {

// A heap-only update leaves the indexes leading to the row, except, from version 16, those like BRIN.
bool needs_entry([[maybe_unused]] const IndexInfo* index, HeapTuple tuple) {
#if PG_VERSION_NUM >= 160000
  if (index->ii_Summarizing) return true;
#endif
  return !HeapTupleIsHeapOnly(tuple);
}

void update(Relation table, HeapTuple old, HeapTuple tuple) {
#if PG_VERSION_NUM >= 160000
  TU_UpdateIndexes indexes = TU_None;
  simple_heap_update(table, &old->t_self, tuple, &indexes);
#else
  simple_heap_update(table, &old->t_self, tuple);
#endif
}

// Whether some session has held a snapshot for a while, so that no recent row version can be removed.
bool is_held_back(Relation table) {
  constexpr uint64_t kAWhile = 200;  // transactions
  const uint64_t next = U64FromFullTransactionId(ReadNextFullTransactionId());
  return next > kAWhile &&
         !GlobalVisTestIsRemovableFullXid(GlobalVisTestFor(table), FullTransactionIdFromU64(next - kAWhile));
}

}  // namespace

RowWriter::RowWriter(Relation table) : table_(table) {
  call([&] {
    LockRelationOid(RelationGetRelid(table), RowExclusiveLock);
    is_held_back_ = is_background() && is_held_back(table);
    executor_ = CreateExecutorState();
    target_ = makeNode(ResultRelInfo);
    InitResultRelInfo(target_, table, 0, nullptr, 0);
    ExecOpenIndices(target_, false);
    for (IndexInfo* index : std::span(target_->ri_IndexRelationInfo, target_->ri_NumIndices))
      index->ii_PredicateState = ExecInitQual(index->ii_Predicate, nullptr);
    slot_ = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsVirtual));
    GetPerTupleExprContext(executor_)->ecxt_scantuple = slot_;
  });
  if (target_->ri_TrigDesc != nullptr)  // nothing here would fire it
    throw Error(sqlstate::kNotSupported,
                std::string("syncline.") + RelationGetRelationName(table) + " has a trigger",
                "Drop it; syncline's own tables can have no triggers or foreign keys.");
}

void RowWriter::close() {
  call([&] {
    ExecDropSingleTupleTableSlot(slot_);
    ExecCloseIndices(target_);
    FreeExecutorState(executor_);
  });
}

void RowWriter::add_index_entries(HeapTuple tuple, bool is_update, Changed changed) {
  std::array<Datum, INDEX_MAX_KEYS> key;    // NOLINT(*-member-init)
  std::array<bool, INDEX_MAX_KEYS> absent;  // NOLINT(*-member-init)
  for (int i = 0; i < target_->ri_NumIndices; ++i) {
    IndexInfo* index = target_->ri_IndexRelationInfo[i];
    if (!index->ii_ReadyForInserts || !needs_entry(index, tuple) ||
        !ExecQual(index->ii_PredicateState, GetPerTupleExprContext(executor_)))
      continue;
    FormIndexDatum(index, slot_, executor_, key.data(), absent.data());
    const bool is_same =
        is_update &&
        std::ranges::none_of(std::span(&index->ii_IndexAttrNumbers[0], index->ii_NumIndexKeyAttrs),
                             [&](AttrNumber column) { return column == 0 || changed[column - 1]; });
    // A key that stays as it was is still unique.
    const bool is_checked = index->ii_Unique && !(is_same && index->ii_Predicate == NIL);
    // Told that a key is the same, a full page looks for old versions of it to remove.
    index_insert(target_->ri_IndexRelationDescs[i], key.data(), absent.data(), &tuple->t_self, table_,
                 is_checked ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, is_same && !is_held_back_, index);
  }
}

HeapTuple RowWriter::write(HeapTuple old, Changed changed) {
  return call([&] {
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(table_), values(), nulls());
    old == nullptr ? simple_heap_insert(table_, tuple) : update(table_, old, tuple);
    add_index_entries(tuple, old != nullptr, changed);
    ResetPerTupleExprContext(executor_);
    CommandCounterIncrement();
    return tuple;
  });
}

void RowWriter::remove(HeapTuple tuple) {
  call([&] {
    simple_heap_delete(table_, &tuple->t_self);
    CommandCounterIncrement();
  });
}

}  // namespace syncline::pg
