// The trigger that fills an audit table. It inserts directly, so writers need no grant on that table.
#include "capture/audit.hpp"

#include "pg/datum.hpp"
#include "pg/table.hpp"

namespace syncline {

char* audit_oprid = nullptr;

namespace {

using pg::call;

constexpr int kOwnColumns = 3;  // audit_oprid, audit_stamp, audit_actn
constexpr int kNoSource = -1;

struct Target {
  Oid relation;
  std::vector<int> sources;  // for each of its further columns, the audited table's
};

bool has_own_columns(TupleDesc shape) {
  return shape->natts >= kOwnColumns && TupleDescAttr(shape, 0)->atttypid == TEXTOID &&
         TupleDescAttr(shape, 1)->atttypid == TIMESTAMPTZOID &&
         TupleDescAttr(shape, 2)->atttypid == BPCHAROID;
}

// Matched by name and type, so that a column changed behind our back is left null rather than misread.
Target resolve(Relation target, TupleDesc audited) {
  TupleDesc shape = RelationGetDescr(target);
  if (target->rd_rel->relkind != RELKIND_RELATION || !has_own_columns(shape))
    throw Error(
        sqlstate::kWrongState,
        std::string("the first three columns of ") + RelationGetRelationName(target) + " have been altered",
        "Put them back, or stop auditing with syncline.drop_audit().");
  const auto stored_as = [](Oid type) {
    const Oid base = call([&] { return getBaseType(type); });
    return base == VARCHAROID ? TEXTOID : base;
  };
  Target result{RelationGetRelid(target)};
  for (int i = kOwnColumns; i < shape->natts; ++i) {
    const auto* column = TupleDescAttr(shape, i);
    const int source = column->attisdropped ? kNoSource : SPI_fnumber(audited, NameStr(column->attname)) - 1;
    const bool fits =
        source >= 0 && stored_as(TupleDescAttr(audited, source)->atttypid) == stored_as(column->atttypid);
    result.sources.push_back(fits ? source : kNoSource);
  }
  return result;
}

using Cache = pg::RelationCache<std::vector<Target>>;

std::vector<Target> load_targets(Cache& cache, Relation audited) {
  std::vector<Target> targets;
  pg::Table audits("audited");
  for (const Oid table : pg::with_ancestors(RelationGetRelid(audited))) {
    const std::optional<pg::Stored> audit = audits.get("audited_pkey", {table});
    const auto id = audit ? std::optional(audit->row[1].as<Oid>()) : std::nullopt;
    Relation target = id ? call([&] { return try_table_open(*id, RowExclusiveLock); }) : nullptr;
    if (target == nullptr) continue;
    cache.depend_on(RelationGetRelid(target));
    targets.push_back(resolve(target, RelationGetDescr(audited)));
    call([&] { table_close(target, NoLock); });
  }
  return targets;
}

// The rest runs under pg::call.

Datum current_oprid() {
  static Oid role = InvalidOid;
  static TimestampTz known_in = 0;  // a role is not renamed in mid-transaction
  static NameData name;
  if (audit_oprid != nullptr && *audit_oprid != '\0') return CStringGetTextDatum(audit_oprid);
  if (role != GetOuterUserId() || known_in != GetCurrentTransactionStartTimestamp()) {
    namestrcpy(&name, GetUserNameFromId(GetOuterUserId(), false));
    role = GetOuterUserId();
    known_in = GetCurrentTransactionStartTimestamp();
  }
  return CStringGetTextDatum(NameStr(name));
}

class Writer {
 public:
  Writer(const Target& target, Relation relation) : target_(target), relation_(relation) {
    const size_t width = kOwnColumns + target.sources.size();
    values_ = static_cast<Datum*>(palloc(width * (sizeof(Datum) + sizeof(bool))));
    nulls_ = reinterpret_cast<bool*>(values_ + width);
    std::fill_n(nulls_, kOwnColumns, false);
    values_[0] = current_oprid();
    values_[1] = TimestampTzGetDatum(GetCurrentTimestamp());
    // The executor is needed only for what its owner has added: indexes, constraints or triggers.
    if (!relation->rd_rel->relhasindex && relation->trigdesc == nullptr &&
        RelationGetDescr(relation)->constr == nullptr)
      return;
    executor_ = CreateExecutorState();
    result_ = makeNode(ResultRelInfo);
    InitResultRelInfo(result_, relation, 0, nullptr, 0);
    ExecOpenIndices(result_, false);
    AfterTriggerBeginQuery();
    slot_ = ExecInitExtraTupleSlot(executor_, RelationGetDescr(relation), &TTSOpsHeapTuple);
  }

  void write(char action, TupleTableSlot* row) {
    slot_getallattrs(row);
    std::array<char, 2> code{0, action};
    SET_VARSIZE_SHORT(code.data(), code.size());
    values_[2] = PointerGetDatum(code.data());
    for (size_t i = 0; i < target_.sources.size(); ++i) {
      const int source = target_.sources[i];
      nulls_[kOwnColumns + i] = source == kNoSource || row->tts_isnull[source];
      values_[kOwnColumns + i] = source == kNoSource ? 0 : row->tts_values[source];
    }
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(relation_), values_, nulls_);
    if (executor_ != nullptr) {
      ExecSimpleRelationInsert(result_, executor_, ExecStoreHeapTuple(tuple, slot_, true));
      ResetPerTupleExprContext(executor_);
      return;
    }
    simple_heap_insert(relation_, tuple);
    heap_freetuple(tuple);
  }

  void close() {
    if (executor_ == nullptr) return;
    AfterTriggerEndQuery(executor_);
    ExecCloseIndices(result_);
    ExecCloseResultRelations(executor_);
    ExecResetTupleTable(executor_->es_tupleTable, false);
    FreeExecutorState(executor_);
  }

 private:
  const Target& target_;
  Relation relation_;
  Datum* values_;
  bool* nulls_;
  EState* executor_ = nullptr;
  ResultRelInfo* result_ = nullptr;
  TupleTableSlot* slot_ = nullptr;
};

bool changes_anything(TupleTableSlot* before, TupleTableSlot* after) {
  slot_getallattrs(before);
  slot_getallattrs(after);
  for (int i = 0; i < before->tts_tupleDescriptor->natts; ++i) {
    const auto* column = TupleDescAttr(before->tts_tupleDescriptor, i);
    if (column->attisdropped || !pg::column_differs(before, after, i)) continue;
    if (before->tts_isnull[i] || after->tts_isnull[i]) return true;
    if (!datum_image_eq(before->tts_values[i], after->tts_values[i], column->attbyval, column->attlen))
      return true;
  }
  return false;
}

// TRUNCATE removes every committed row, whatever the transaction's snapshot shows.
void write_all_deleted(Writer& writer, Relation audited) {
  if (audited->rd_rel->relkind != RELKIND_RELATION) return;  // each partition has a trigger of its own
  Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
  PushActiveSnapshot(snapshot);
  TupleTableSlot* row = table_slot_create(audited, nullptr);
  TableScanDesc scan = table_beginscan(audited, snapshot, 0, nullptr);
  while (table_scan_getnextslot(scan, ForwardScanDirection, row)) {
    CHECK_FOR_INTERRUPTS();
    writer.write('D', row);
  }
  table_endscan(scan);
  ExecDropSingleTupleTableSlot(row);
  PopActiveSnapshot();
  UnregisterSnapshot(snapshot);
}

void write_event(const Target& target, Relation relation, const TriggerData& event) {
  Writer writer(target, relation);
  if (TRIGGER_FIRED_BY_TRUNCATE(event.tg_event)) {
    write_all_deleted(writer, event.tg_relation);
  } else if (TRIGGER_FIRED_BY_UPDATE(event.tg_event)) {
    writer.write('K', event.tg_trigslot);
    writer.write('N', event.tg_newslot);
  } else {
    writer.write(TRIGGER_FIRED_BY_INSERT(event.tg_event) ? 'A' : 'D', event.tg_trigslot);
  }
  writer.close();
}

void audit_change(const TriggerData& event) {
  static auto& cache = *new Cache("audited");
  if (!TRIGGER_FIRED_FOR_ROW(event.tg_event) && !TRIGGER_FIRED_BY_TRUNCATE(event.tg_event)) return;
  if (TRIGGER_FIRED_BY_UPDATE(event.tg_event) &&
      !call([&] { return changes_anything(event.tg_trigslot, event.tg_newslot); }))
    return;

  const auto load = [&] { return load_targets(cache, event.tg_relation); };
  for (size_t i = 0; i < cache.get(RelationGetRelid(event.tg_relation), load).size(); ++i) {
    const Oid id = cache.get(RelationGetRelid(event.tg_relation), load)[i].relation;
    Relation relation = call([&] { return try_table_open(id, RowExclusiveLock); });
    if (relation == nullptr) continue;
    // Taking the lock may have brought news that the table was altered. A trigger on it may load the cache
    // again.
    const std::vector<Target>& targets = cache.get(RelationGetRelid(event.tg_relation), load);
    const std::optional<Target> copy =
        relation->trigdesc != nullptr && i < targets.size() ? std::optional(targets[i]) : std::nullopt;
    call([&] {
      if (i < targets.size() && targets[i].relation == id)
        write_event(copy ? *copy : targets[i], relation, event);
      table_close(relation, NoLock);
    });
  }
}

}  // namespace
}  // namespace syncline

extern "C" {
PG_FUNCTION_INFO_V1(syncline_audit);
Datum syncline_audit(PG_FUNCTION_ARGS) {
  syncline::pg::entry([&] { syncline::audit_change(syncline::pg::trigger_event(fcinfo)); });
  return PointerGetDatum(nullptr);
}
}
