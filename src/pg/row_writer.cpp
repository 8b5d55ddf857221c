#include "pg/row_writer.hpp"

#include <span>

#include "pg/guard.hpp"

namespace syncline::pg {
namespace {

// False if the indexes still lead to the row.
bool update(Relation table, HeapTuple old, HeapTuple tuple) {
#if PG_VERSION_NUM >= 160000
  TU_UpdateIndexes indexes = TU_None;
  simple_heap_update(table, &old->t_self, tuple, &indexes);
#else
  simple_heap_update(table, &old->t_self, tuple);
#endif
  return !HeapTupleIsHeapOnly(tuple);
}

}  // namespace

RowWriter::RowWriter(Relation table) : table_(table) {
  call([&] {
    LockRelationOid(RelationGetRelid(table), RowExclusiveLock);
    executor_ = CreateExecutorState();
    target_ = makeNode(ResultRelInfo);
    InitResultRelInfo(target_, table, 0, nullptr, 0);
    ExecOpenIndices(target_, false);
    for (IndexInfo* index : std::span(target_->ri_IndexRelationInfo, target_->ri_NumIndices))
      index->ii_PredicateState = ExecInitQual(index->ii_Predicate, nullptr);
    slot_ = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsVirtual));
    GetPerTupleExprContext(executor_)->ecxt_scantuple = slot_;
  });
  // Nothing here would fire a trigger, or keep another kind of index whole.
  const bool has_other_index =
      std::ranges::any_of(std::span(target_->ri_IndexRelationInfo, target_->ri_NumIndices),
                          [](const IndexInfo* index) { return index->ii_Am != BTREE_AM_OID; });
  if (target_->ri_TrigDesc != nullptr || has_other_index)
    throw Error(
        sqlstate::kNotSupported,
        std::string("syncline.") + RelationGetRelationName(table) +
            (has_other_index ? " has an index that is no B-tree" : " has a trigger"),
        "Drop it; syncline's own tables can have only B-tree indexes, and no triggers or foreign keys.");
}

void RowWriter::close() {
  call([&] {
    ExecDropSingleTupleTableSlot(slot_);
    ExecCloseIndices(target_);
    FreeExecutorState(executor_);
  });
}

void RowWriter::add_index_entries(ItemPointer place, bool is_update, Changed changed) {
  std::array<Datum, INDEX_MAX_KEYS> key;    // NOLINT(*-member-init)
  std::array<bool, INDEX_MAX_KEYS> absent;  // NOLINT(*-member-init)
  for (int i = 0; i < target_->ri_NumIndices; ++i) {
    IndexInfo* index = target_->ri_IndexRelationInfo[i];
    if (!index->ii_ReadyForInserts || !ExecQual(index->ii_PredicateState, GetPerTupleExprContext(executor_)))
      continue;
    FormIndexDatum(index, slot_, executor_, key.data(), absent.data());
    const bool is_same =
        is_update &&
        std::ranges::none_of(std::span(&index->ii_IndexAttrNumbers[0], index->ii_NumIndexKeyAttrs),
                             [&](AttrNumber column) { return column == 0 || changed[column - 1]; });
    // A key that stays as it was is still unique.
    const bool is_checked = index->ii_Unique && !(is_same && index->ii_Predicate == NIL);
    index_insert(target_->ri_IndexRelationDescs[i], key.data(), absent.data(), place, table_,
                 is_checked ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, is_same, index);
  }
}

HeapTuple RowWriter::write(HeapTuple old, Changed changed) {
  return call([&] {
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(table_), values(), nulls());
    if (old == nullptr) simple_heap_insert(table_, tuple);
    if (old == nullptr || update(table_, old, tuple))
      add_index_entries(&tuple->t_self, old != nullptr, changed);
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
