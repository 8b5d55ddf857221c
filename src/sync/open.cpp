// Taking up a sync: after the worker starts, and after its definition or the catalogs change.
#include "pg/catalog.hpp"
#include "sync/sync.hpp"
#include "sync/watches.hpp"

namespace syncline {
namespace {

// The last worker stopped with these calls claimed, so nobody knows what became of them.
void recover_calls(Sync& sync) {
  if (!sync.claims.empty()) return;
  Store store = sync.store();
  for (const Lane lane : {Lane::live, Lane::bulk})
    for (Record& record : store.in_stage(Stage::in_flight, lane, SIZE_MAX)) {
      record.doubt(now() + sync.lateness());
      record.queue(Stage::unread, record.due_at);
      store.save(record);
    }
}

// The records describe one vendor account as of one history of this database. If either changes, so must
// they.
void check_lineage(Sync& sync, const SyncConfig& config) {
  SyncState& state = sync.state;
  const DestinationConfig& destination = sync.destination->config();
  const auto timeline =
      pg::sql_value<std::string>("SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)");
  if (state.environment != destination.environment) {
    if (state.environment) pg::sql("SELECT syncline._forget_records($1::int)", {sync.id});
    state = {.sync_id = sync.id};
    ++sync.lineage;
    sync.stop_readings();
    request_scan(sync, {now(), Lane::bulk, "first load"});
  } else if (state.home != config.home || state.timeline != timeline) {
    const bool reads_back = sync.want_drift(now(), true);
    request_scan(sync, {now(), Lane::bulk, "a restore or failover",
                        reads_back || sync.writes_files() ? Ask::nothing : Ask::resend});
  }
  state.environment = destination.environment;
  state.home = config.home;
  state.timeline = timeline;
}

}  // namespace

void open_sync(Sync& sync) {
  sync.state = {.sync_id = sync.id};
  if (const std::optional<pg::Stored> stored = pg::Table("sync_state").get("sync_state_pkey", {sync.id}))
    sync.state = pg::from_row<SyncState>(stored->row);
  sync.watches = stored_watches(sync.id);
  sync.key_types = stored_key_types(sync.id);
  recover_calls(sync);
  sync.opened = true;
}

void bind_sync(Sync& sync) {
  sync.rebind_at = kNever;
  sync.binding.reset();
  follow_source(sync.id);
  auto binding = std::make_shared<Binding>(SyncConfig(sync.id), sync.destination->config());
  sync.watches = install_watches(*binding, false);
  sync.key_types = binding->source.key_types();
  sync.lookups.clear();
  sync.stream.reset();

  // Whatever could have changed the source's rows without firing a trigger is in one of these.
  const auto storage = pg::sql_value<std::string>("SELECT syncline._storage_fingerprint($1::int)", {sync.id});
  const auto fingerprint =
      static_cast<int64_t>(pg::hash(storage, binding->source.graph().fingerprint + binding->seed()));

  const bool first = sync.state.environment != sync.destination->config().environment;
  check_lineage(sync, binding->config);
  if (fingerprint != sync.state.fingerprint && !first) {
    pg::sql("UPDATE syncline.scan SET (in_stored_keys, cursor) = (false, NULL) WHERE sync_id = $1",
            {sync.id});
    pg::sql(
        "UPDATE syncline.record SET spooled = NULL WHERE sync_id = $1 AND stage IS NOT NULL AND spooled IS "
        "NOT NULL",
        {sync.id});
    sync.stop_readings();
    request_scan(sync, {now(), Lane::bulk, "a change to the sync, its view or its tables"});
  }
  sync.state.fingerprint = fingerprint;
  sync.state.revision = binding->config.revision;
  sync.binding = std::move(binding);
  sync.hints.clock = sync.hints.rules = kAlways;
  sync.announce = true;
  check_fields(sync);
}

void check_fields(Sync& sync) {
  sync.undefined_fields.clear();
  if (!sync.binding) return;
  for (const std::string& name : sync.binding->mapping.custom_names())
    if (sync.destination->lacks_field(name)) sync.undefined_fields.push_back(name);
}

void save_state(Sync& sync) {
  pg::Table table("sync_state");
  pg::Stored stored = table.get("sync_state_pkey", {sync.id}).value_or(pg::Stored());
  table.save(stored, sync.state.columns([](auto&... columns) { return pg::Row{columns...}; }));
}

void announce_state(Sync& sync) {
  sync.announce = false;
  sync.state.announced =
      pg::sql_value<Text>("SELECT syncline._announce($1::int, $2)", {sync.id, sync.state.announced});
}

}  // namespace syncline
