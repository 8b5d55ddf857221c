// The trigger behind publish_changes(). Like the capture trigger it takes no arguments, and does nothing on a
// table that syncline.published_table lacks. It validates nothing, since it must not fail a write.
#include "broker/message.hpp"
#include "capture/key.hpp"
#include "pg/datum.hpp"
#include "pg/transaction.hpp"

namespace syncline {
namespace {

struct Publication {
  std::string table;
  std::string operation;
  std::vector<int> key, columns;  // attribute numbers
};

std::vector<Publication> publications_of(Relation relation) {
  TupleDesc shape = RelationGetDescr(relation);
  const auto numbers = [&](const pg::Value& names) {
    std::vector<int> found;
    for (int i = 0; i < shape->natts && names.is_null(); ++i)
      if (!TupleDescAttr(shape, i)->attisdropped) found.push_back(i + 1);
    for (const std::string& name : names.as<Names>())
      if (const int number = SPI_fnumber(shape, pg::to_server(name)); number > 0) found.push_back(number);
    return found;
  };
  std::vector<Publication> found;
  pg::Table published("published_table");
  for (const Oid table : pg::with_ancestors(RelationGetRelid(relation)))
    for (const pg::Stored& stored : published.find("published_table_pkey", {table}, SIZE_MAX))
      found.push_back(
          {pg::relation_name(table), stored.row[1].text(), numbers(stored.row[2]), numbers(stored.row[3])});
  return found;
}

std::string json_of(TupleTableSlot* row, const std::vector<int>& columns, bool& flawed) {
  const Datum json = pg::call([&] {
    const int count = static_cast<int>(columns.size());
    TupleDesc shape = CreateTemplateTupleDesc(count);
    auto* values = static_cast<Datum*>(palloc(count * sizeof(Datum)));
    auto* nulls = static_cast<bool*>(palloc(count));
    for (int i = 0; i < count; ++i) {
      TupleDescCopyEntry(shape, static_cast<AttrNumber>(i + 1), row->tts_tupleDescriptor,
                         static_cast<AttrNumber>(columns[i]));
      values[i] = slot_getattr(row, columns[i], &nulls[i]);
    }
    return DirectFunctionCall1(row_to_json,
                               HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(shape), values, nulls)));
  });
  if (GetDatabaseEncoding() == PG_UTF8) return std::string(pg::view_text(json));
  std::string result;
  try {
    pg::subtransaction([&] { result = pg::view_text(json); });
  } catch (const Error& error) {
    if (!error.code.starts_with("22")) throw;
    flawed = true;
    result = pg::storable(pg::call([&] { return TextDatumGetCString(json); }));
  }
  return result;
}

// Through JSON and in UTC, so that it does not depend on the session's settings.
std::string key_of(TupleTableSlot* row, const std::vector<int>& columns, bool& flawed) {
  const std::shared_ptr<void> restore(nullptr, [zone = session_timezone](void*) { session_timezone = zone; });
  session_timezone = pg::call([] { return pg_tzset("GMT"); });
  Texts parts;
  for (const int column : columns)
    parts.emplace_back(plain_text(try_parse_json(json_of(row, {column}, flawed)).value_or(Json{""}).front()));
  return make_key(std::vector(parts.size(), KeyType::padded), parts.data()).value_or("");
}

void publish_change(const TriggerData& event, const Publication& publication) {
  Messages messages;
  const auto all = Definitions::current();
  const Operation* operation = all->find_operation(publication.operation);
  if (operation == nullptr) return;
  bool flawed = false;
  // A partition is truncated under its own name.
  const std::string table = TRIGGER_FIRED_BY_TRUNCATE(event.tg_event)
                                ? pg::relation_name(RelationGetRelid(event.tg_relation))
                                : publication.table;
  const auto publish = [&](const char* action, const std::string& key, const std::string& before,
                           const std::string& after) {
    Message message{.partition_key = key,
                    .body = "{\"table\":" + dump(table) + ",\"action\":\"" + action + "\",\"old\":" + before +
                            ",\"new\":" + after + "}",
                    .flawed = flawed};
    messages.publish(message, *operation);
  };
  if (TRIGGER_FIRED_BY_TRUNCATE(event.tg_event)) return publish("truncate", "", "null", "null");
  const std::string key = key_of(event.tg_trigslot, publication.key, flawed);
  const std::string row = json_of(event.tg_trigslot, publication.columns, flawed);
  if (TRIGGER_FIRED_BY_INSERT(event.tg_event)) return publish("insert", key, "null", row);
  if (TRIGGER_FIRED_BY_DELETE(event.tg_event)) return publish("delete", key, row, "null");
  const std::string new_key = key_of(event.tg_newslot, publication.key, flawed);
  const std::string new_row = json_of(event.tg_newslot, publication.columns, flawed);
  // Each key's lane tells that key's whole story.
  if (new_key != key) {
    publish("delete", key, row, "null");
    publish("insert", new_key, "null", new_row);
  } else if (new_row != row) {
    publish("update", key, row, new_row);
  }
}

void publish_row(const TriggerData& event) {
  using Publications = std::shared_ptr<const std::vector<Publication>>;
  static auto& setups = *new pg::RelationCache<Publications>("published_table");
  // Held, since a cast to JSON can run anything, this trigger included.
  const Publications publications = setups.get(RelationGetRelid(event.tg_relation), [&] {
    return std::make_shared<const std::vector<Publication>>(publications_of(event.tg_relation));
  });
  for (const Publication& publication : *publications) publish_change(event, publication);
}

}  // namespace
}  // namespace syncline

extern "C" {
PG_FUNCTION_INFO_V1(syncline_publish_row);
Datum syncline_publish_row(PG_FUNCTION_ARGS) {
  syncline::pg::entry([&] { syncline::publish_row(syncline::pg::trigger_event(fcinfo)); });
  return PointerGetDatum(nullptr);
}
}
