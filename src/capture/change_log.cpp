#include "capture/change_log.hpp"

#include "pg/datum.hpp"
#include "pg/mailbox.hpp"

namespace syncline {
namespace {

using pg::call;
using Length = uint16_t;

constexpr size_t kMemoryCap = size_t{8} << 20U;
constexpr Length kNull = UINT16_MAX;
constexpr size_t kRowBytes = 3900;  // two rows to a page; the log has no TOAST table
constexpr std::array<Oid, 5> kLogColumns{TIMESTAMPTZOID, INT4OID, INT4OID, BOOLOID, TEXTARRAYOID};

struct Batch {
  int sync_id;
  int watch_id;
  size_t width;
  bool rescan = false;
  size_t keys = 0;
  size_t last = 0;  // where the latest key starts
  std::string bytes;
};

struct Pending {
  std::vector<Batch> batches;
  size_t bytes = 0;
  bool flushed = false;  // a trigger that fires from here on writes straight through
};

// Never destroyed: static destructors run after PostgreSQL has shut down.
Pending& pending = *new Pending;  // NOLINT(cert-err58-cpp)

Batch& batch_for(const Watch& watch) {
  for (Batch& batch : pending.batches)
    if (batch.watch_id == watch.id) return batch;
  return pending.batches.emplace_back(Batch{watch.sync_id, watch.id, watch.captured.size()});
}

// These two run under pg::call.
void insert_row(Relation log, const Batch& batch, ArrayType* keys) {
  std::array<Datum, 5> values{
      TimestampTzGetDatum(GetCurrentTimestamp()), Int32GetDatum(batch.sync_id), Int32GetDatum(batch.watch_id),
      BoolGetDatum(batch.rescan || batch.keys > kMostLiveKeys), PointerGetDatum(keys)};
  std::array<bool, 5> nulls{false, false, false, false, keys == nullptr};
  HeapTuple tuple = heap_form_tuple(RelationGetDescr(log), values.data(), nulls.data());
  simple_heap_insert(log, tuple);
  const BlockNumber block = ItemPointerGetBlockNumber(&tuple->t_self);
  pg::mail_at_commit().written.add({block, block});
  heap_freetuple(tuple);
}

void insert_batch(Relation log, const Batch& batch) {
  if (batch.rescan) return insert_row(log, batch, nullptr);
  // Each value takes at least four bytes of a row, and one key may run over the end.
  std::array<Datum, kRowBytes / VARHDRSZ + INDEX_MAX_KEYS + kMaxKeyBytes / sizeof(Length)>
      values;                             // NOLINT(*-member-init)
  std::array<bool, values.size()> nulls;  // NOLINT(*-member-init)
  for (size_t at = 0; at < batch.bytes.size();) {
    int count = 0;
    for (size_t size = 0; at < batch.bytes.size() && (size < kRowBytes || count % batch.width != 0);
         ++count) {
      Length length = 0;
      memcpy(&length, &batch.bytes[at], sizeof length);
      at += sizeof length;
      nulls[count] = length == kNull;
      if (nulls[count]) length = 0;
      values[count] = PointerGetDatum(cstring_to_text_with_len(&batch.bytes[at], length));
      at += length;
      size += INTALIGN(length + VARHDRSZ);
    }
    int first = 1;
    ArrayType* keys =
        construct_md_array(values.data(), nulls.data(), 1, &count, &first, TEXTOID, -1, false, TYPALIGN_INT);
    insert_row(log, batch, keys);
    pfree(keys);
    for (int i = 0; i < count; ++i) pfree(DatumGetPointer(values[i]));
  }
}

bool has_expected_shape(TupleDesc shape) {
  if (shape->natts != static_cast<int>(kLogColumns.size())) return false;
  for (int i = 0; i < shape->natts; ++i)
    if (TupleDescAttr(shape, i)->atttypid != kLogColumns[i]) return false;
  return true;
}

void write_batches() {
  const Oid id = pg::find_own_relation("change_log");  // gone if this transaction dropped the extension
  if (id != InvalidOid) {
    call([&] {
      Relation log = table_open(id, RowExclusiveLock);
      if (!has_expected_shape(RelationGetDescr(log)))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("syncline.change_log does not match the loaded library"),
                errhint("%s", pg::kVersionRemedy));
      for (const Batch& batch : pending.batches) insert_batch(log, batch);
      table_close(log, NoLock);
    });
  }
}

void flush() {
  write_batches();
  pending.batches.clear();
  pending.bytes = 0;
}

void on_transaction_event(XactEvent event, void* /*argument*/) {
  if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) {
    if (!pending.batches.empty()) pg::entry([] { flush(); });
    pending.flushed = true;
  } else {
    pending.batches.clear();
    pending.bytes = 0;
    pending.flushed = false;
  }
}

}  // namespace

void Captured::add(std::string_view value) {
  // One byte past the limit is enough for log_values to see that it is past it.
  const auto length = static_cast<Length>(std::min(value.size(), kMaxKeyBytes + 1));
  bytes_.append(reinterpret_cast<const char*>(&length), sizeof length).append(value.data(), length);
}

void Captured::add_null() { bytes_.append(reinterpret_cast<const char*>(&kNull), sizeof kNull); }

void log_values(const Watch& watch, const Captured& values) {
  Batch& batch = batch_for(watch);
  const std::string_view bytes = values.bytes();
  if (batch.rescan || std::string_view(batch.bytes).substr(batch.last) == bytes) return;
  if (bytes.size() > kMaxKeyBytes || pending.bytes + bytes.size() > kMemoryCap) return log_rescan(watch);
  const size_t start = batch.bytes.size();
  // Doubling would hold two copies at once. Pages that are never written take no memory.
  if (start > kMemoryCap / 16) batch.bytes.reserve(kMemoryCap);
  batch.bytes += bytes;
  batch.last = start;
  ++batch.keys;
  pending.bytes += bytes.size();
  if (pending.flushed) flush();
}

void log_rescan(const Watch& watch) {
  Batch& batch = batch_for(watch);
  batch.rescan = true;
  pending.bytes -= batch.bytes.size();
  std::string().swap(batch.bytes);
  if (pending.flushed) flush();
}

void log_now() { write_batches(); }

void register_change_log() { RegisterXactCallback(on_transaction_event, nullptr); }

}  // namespace syncline
