#include "pg/table.hpp"

#include <span>

#include "pg/datum.hpp"
#include "pg/row_hints.hpp"
#include "pg/row_writer.hpp"
#include "pg/transaction.hpp"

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
  std::map<std::string_view, Relation> indexes;
  std::vector<const char*> hinted;
  BlockNumber blocks = 0;  // that it is known to have
  int exceptions = std::uncaught_exceptions();

  std::optional<RowWriter> writer;
  TupleTableSlot* current = nullptr;  // of the scan under way
  std::vector<Datum> datums;
  std::unique_ptr<bool[]> nulls;

  RowWriter& start_writing() { return writer ? *writer : writer.emplace(relation); }

  Relation open_index(const char* name) {
    if (const auto found = indexes.find(name); found != indexes.end()) return found->second;
    const Oid id = own_relation(name);
    return indexes[name] = call([&] { return index_open(id, AccessShareLock); });
  }

  static std::span<const int16> columns_of(Relation index) {
    return {&index->rd_index->indkey.values[0], static_cast<size_t>(index->rd_index->indnkeyatts)};
  }

  static Snapshot register_snapshot() {
    return RegisterSnapshot(pinned_snapshot() != nullptr ? pinned_snapshot() : GetLatestSnapshot());
  }

  void remember(const Stored& stored) {
    for (const char* name : hinted) {
      Relation index = open_index(name);
      RowHint hint(RelationGetRelid(index));
      for (const int16 column : columns_of(index)) hint.add(stored.row.at(column - 1));
      hint.set(stored.tuple->t_self);
    }
  }

  std::optional<Stored> follow_hint(Relation index, const Row& key) {
    RowHint hint(RelationGetRelid(index));
    for (const Value& part : key) hint.add(part);
    const ItemPointerData* place = hint.place();
    if (place == nullptr) return std::nullopt;
    HeapTuple tuple = call([&]() -> HeapTuple {
      if (ItemPointerGetBlockNumber(place) >= blocks) blocks = RelationGetNumberOfBlocks(relation);
      if (ItemPointerGetBlockNumber(place) >= blocks) return nullptr;
      HeapTupleData there{.t_self = *place};
      Buffer buffer = InvalidBuffer;
      Snapshot snapshot = register_snapshot();
      HeapTuple copy =
          heap_fetch(relation, snapshot, &there, &buffer, false) ? heap_copytuple(&there) : nullptr;
      if (copy != nullptr) ReleaseBuffer(buffer);
      UnregisterSnapshot(snapshot);
      return copy;
    });
    if (tuple == nullptr) return std::nullopt;
    Stored stored = unpacked(tuple);
    const bool is_it = std::ranges::equal(
        columns_of(index), key, {}, [&](int16 column) -> const Value& { return stored.row[column - 1]; });
    return is_it ? std::optional(std::move(stored)) : std::nullopt;
  }

  template <class Visit>
  void scan(const char* index_name, const Row& values, Visit visit, Last last = Last::equal) {
    Relation index = open_index(index_name);
    std::array<ScanKeyData, 5> keys{};
    for (size_t i = 0; i < values.size(); ++i) {
      const AttrNumber column = columns_of(index)[i];
      const Oid type = TupleDescAttr(shape, column - 1)->atttypid;
      const Datum datum = to_datum(values[i], type);
      const Last bound = i + 1 == values.size() ? last : Last::equal;
      const RegProcedure test = test_for(type, bound);
      call(
          [&] { ScanKeyInit(&keys.at(i), column, kStrategies.at(static_cast<size_t>(bound)), test, datum); });
    }
    Snapshot snapshot = nullptr;
    SysScanDesc cursor = call([&] {
      snapshot = register_snapshot();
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

  Stored unpacked(HeapTuple tuple) {
    heap_deform_tuple(tuple, shape, datums.data(), nulls.get());
    Stored stored{tuple};
    stored.row.reserve(shape->natts);
    for (int i = 0; i < shape->natts; ++i)
      stored.row.push_back(to_value(datums[i], nulls[i], TupleDescAttr(shape, i)->atttypid));
    return stored;
  }
};

Table::Table(const char* name, std::initializer_list<const char*> hinted)
    : state_(std::make_unique<State>()) {
  if (is_background()) state_->hinted = hinted;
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
  if (s.writer) s.writer->close();
  call([&] { table_close(s.relation, NoLock); });
}

std::vector<Stored> Table::find(const char* index, const Row& values, size_t limit, Last last) {
  State& s = *state_;
  std::vector<Stored> found;
  const auto keep = [&](HeapTuple tuple) {
    s.remember(found.emplace_back(s.unpacked(call([&] { return heap_copytuple(tuple); }))));
    return found.size() < limit;
  };
  s.scan(index, values, keep, last);
  return found;
}

std::optional<Stored> Table::get(const char* index, const Row& key) {
  State& s = *state_;
  if (std::optional<Stored> stored =
          s.hinted.empty() ? std::nullopt : s.follow_hint(s.open_index(index), key))
    return stored;
  std::vector<Stored> found = find(index, key, 1);
  return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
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
  RowWriter::Changed changed;
  if (row.size() != s.datums.size()) refuse_other_version();
  RowWriter& writer = s.start_writing();
  if (old != nullptr) heap_deform_tuple(old, s.shape, writer.values(), writer.nulls());
  for (size_t i = 0; i < row.size(); ++i) {
    if (old != nullptr && row[i] == stored.row[i]) continue;  // spares an unchanged value a new TOAST copy
    changed.set(i);
    writer.nulls()[i] = row[i].is_null();
    writer.values()[i] = to_datum(row[i], TupleDescAttr(s.shape, i)->atttypid);
  }
  stored.tuple = writer.write(old, changed);
  stored.row = std::move(row);
  s.remember(stored);
}

void Table::remove(Stored& stored) {
  if (stored.tuple == nullptr) return;
  state_->start_writing().remove(stored.tuple);
  stored = {};
}

}  // namespace syncline::pg
