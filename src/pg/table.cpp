#include "pg/table.hpp"

#include "pg/datum.hpp"

namespace syncline::pg {
namespace {

RegProcedure test_for(Oid type, Table::Last bound) {
  const auto one_of = [&](std::array<RegProcedure, 4> tests) { return tests.at(static_cast<size_t>(bound)); };
  switch (type) {
    case BOOLOID: return F_BOOLEQ;
    case INT2OID: return F_INT2EQ;
    case INT4OID: return F_INT4EQ;
    case REGCLASSOID: return F_OIDEQ;
    case INT8OID: return one_of({F_INT8EQ, F_INT8GE, F_INT8GT, F_INT8LT});
    case TIMESTAMPTZOID:
      return one_of({F_TIMESTAMPTZ_EQ, F_TIMESTAMPTZ_GE, F_TIMESTAMPTZ_GT, F_TIMESTAMPTZ_LT});
    case TEXTOID: return one_of({F_TEXTEQ, F_TEXT_GE, F_TEXT_GT, F_TEXT_LT});
    default: throw Error(sqlstate::kInternal, "unexpected type in an index of syncline");
  }
}

constexpr std::array<StrategyNumber, 4> kStrategies{BTEqualStrategyNumber, BTGreaterEqualStrategyNumber,
                                                    BTGreaterStrategyNumber, BTLessStrategyNumber};

}  // namespace

struct Table::State {
  Relation relation = nullptr;
  TupleDesc shape = nullptr;
  std::map<const char*, Relation> indexes;
  int exceptions = std::uncaught_exceptions();

  EState* executor = nullptr;
  ResultRelInfo* target = nullptr;
  TupleTableSlot* old_slot = nullptr;
  TupleTableSlot* new_slot = nullptr;

  TupleTableSlot* current = nullptr;  // of the scan under way
  std::vector<Datum> datums;
  std::unique_ptr<bool[]> nulls;

  void start_writing() {
    if (executor != nullptr) return;
    call([&] {
      LockRelationOid(RelationGetRelid(relation), RowExclusiveLock);
      executor = CreateExecutorState();
      target = makeNode(ResultRelInfo);
      InitResultRelInfo(target, relation, 0, nullptr, 0);
      ExecOpenIndices(target, false);
      old_slot = MakeSingleTupleTableSlot(shape, &TTSOpsHeapTuple);
      new_slot = MakeSingleTupleTableSlot(shape, &TTSOpsHeapTuple);
    });
    // Nothing here would fire them, and half-run trigger machinery is worse than a refusal.
    if (target->ri_TrigDesc != nullptr)
      throw Error(sqlstate::kNotSupported,
                  std::string("syncline.") + RelationGetRelationName(relation) + " has a trigger",
                  "Drop it; syncline's own tables cannot have triggers or be referenced by foreign keys.");
  }

  template <class Visit>
  void scan(const char* index_name, const Row& values, Visit visit, Last last = Last::equal) {
    Relation& index = indexes[index_name];
    if (index == nullptr) {
      const Oid id = own_relation(index_name);
      index = call([&] { return index_open(id, AccessShareLock); });
    }
    std::array<ScanKeyData, 5> keys{};
    for (size_t i = 0; i < values.size(); ++i) {
      const AttrNumber column = index->rd_index->indkey.values[i];
      const Oid type = TupleDescAttr(shape, column - 1)->atttypid;
      const Datum datum = to_datum(values[i], type);
      const Last bound = i + 1 == values.size() ? last : Last::equal;
      const RegProcedure test = test_for(type, bound);
      call(
          [&] { ScanKeyInit(&keys.at(i), column, kStrategies.at(static_cast<size_t>(bound)), test, datum); });
    }
    Snapshot snapshot = nullptr;
    SysScanDesc cursor = call([&] {
      snapshot = RegisterSnapshot(pinned_snapshot() != nullptr ? pinned_snapshot() : GetLatestSnapshot());
      return systable_beginscan_ordered(relation, index, snapshot, static_cast<int>(values.size()),
                                        keys.data());
    });
    current = cursor->slot;
    while (HeapTuple tuple = call([&] {
             return systable_getnext_ordered(
                 cursor, last == Last::before ? BackwardScanDirection : ForwardScanDirection);
           }))
      if (!visit(tuple)) break;
    call([&] {
      systable_endscan_ordered(cursor);
      UnregisterSnapshot(snapshot);
    });
  }

  // Takes the row apart only as far as this column.
  Value current_column(int i) const {
    bool is_null = false;
    const Datum datum = slot_getattr(current, i + 1, &is_null);
    return to_value(datum, is_null, TupleDescAttr(shape, i)->atttypid);
  }

  void deform(HeapTuple tuple) { heap_deform_tuple(tuple, shape, datums.data(), nulls.get()); }
  Value column(int i) const { return to_value(datums.at(i), nulls[i], TupleDescAttr(shape, i)->atttypid); }
};

Table::Table(const char* name) : state_(std::make_unique<State>()) {
  const Oid id = own_relation(name);
  state_->relation = call([&] { return table_open(id, AccessShareLock); });
  state_->shape = RelationGetDescr(state_->relation);
  state_->datums.resize(state_->shape->natts);
  state_->nulls = std::make_unique<bool[]>(state_->shape->natts);
}

Table::~Table() noexcept(false) {
  State& s = *state_;
  if (std::uncaught_exceptions() > s.exceptions) return;
  for (const auto& entry : s.indexes) call([&] { index_close(entry.second, NoLock); });
  call([&] {
    if (s.executor != nullptr) {
      ExecDropSingleTupleTableSlot(s.old_slot);
      ExecDropSingleTupleTableSlot(s.new_slot);
      ExecCloseIndices(s.target);
      FreeExecutorState(s.executor);
    }
    table_close(s.relation, NoLock);
  });
}

std::vector<Stored> Table::find(const char* index, const Row& values, size_t limit, Last last) {
  State& s = *state_;
  std::vector<Stored> found;
  const auto keep = [&](HeapTuple tuple) {
    Stored& stored = found.emplace_back();
    stored.tuple = call([&] { return heap_copytuple(tuple); });
    s.deform(stored.tuple);
    stored.row.reserve(s.shape->natts);
    for (int i = 0; i < s.shape->natts; ++i) stored.row.push_back(s.column(i));
    return found.size() < limit;
  };
  s.scan(index, values, keep, last);
  return found;
}

Value Table::peek(const char* index, const Row& values, int column) {
  Value value;
  state_->scan(index, values, [&](HeapTuple) {
    value = state_->current_column(column);
    return false;
  });
  return value;
}

void Table::scan_after(const char* index, const Row& values,
                       const std::function<bool(const Columns&)>& visit) {
  const Columns columns = [&](int column) { return state_->current_column(column); };
  state_->scan(
      index, values, [&](HeapTuple) { return visit(columns); }, Last::after);
}

void Table::save(Stored& stored, Row row) {
  State& s = *state_;
  HeapTuple old = stored.tuple;
  if (old != nullptr && row == stored.row) return;
  if (row.size() != s.datums.size()) Value().text();  // raises the error for a table of another version
  s.start_writing();
  if (old != nullptr) s.deform(old);
  for (size_t i = 0; i < row.size(); ++i) {
    if (old != nullptr && row[i] == stored.row[i]) continue;  // spares an unchanged value a new TOAST copy
    s.nulls[i] = row[i].is_null();
    s.datums[i] = to_datum(row[i], TupleDescAttr(s.shape, i)->atttypid);
  }
  stored.tuple = call([&] {
    HeapTuple tuple = heap_form_tuple(s.shape, s.datums.data(), s.nulls.get());
    ExecStoreHeapTuple(tuple, s.new_slot, false);
    if (old == nullptr) {
      ExecSimpleRelationInsert(s.target, s.executor, s.new_slot);
    } else {
      ExecStoreHeapTuple(old, s.old_slot, false);
      ExecSimpleRelationUpdate(s.target, s.executor, nullptr, s.old_slot, s.new_slot);
    }
    tuple->t_self = s.new_slot->tts_tid;
    ResetPerTupleExprContext(s.executor);
    CommandCounterIncrement();
    return tuple;
  });
  stored.row = std::move(row);
}

void Table::remove(Stored& stored) {
  if (stored.tuple == nullptr) return;
  state_->start_writing();
  call([&] {
    simple_heap_delete(state_->relation, &stored.tuple->t_self);
    CommandCounterIncrement();
  });
  stored = {};
}

}  // namespace syncline::pg
