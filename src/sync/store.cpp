#include "sync/store.hpp"

#include "pg/sql.hpp"

namespace syncline {

namespace {

void fill(Record& record, pg::Stored stored) {
  record.columns([&](auto&... columns) { pg::unpack(stored.row, columns...); });
  record.stored = std::move(stored);
}

}  // namespace

std::vector<Record> Store::load(const char* index, const pg::Row& values, size_t limit,
                                pg::Table::Last last) {
  std::vector<pg::Stored> rows = table_.find(index, values, limit, last);
  std::vector<Record> records(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) fill(records[i], std::move(rows[i]));
  return records;
}

std::optional<Record> Store::find(const std::string& key) {
  std::optional<Record> record;
  if (std::optional<pg::Stored> stored = table_.get("record_pkey", {sync_id_, key}))
    fill(record.emplace(), std::move(*stored));
  return record;
}

Record Store::find_or_new(const std::string& key) {
  std::optional<Record> found = find(key);
  return found ? std::move(*found) : Record{.sync_id = sync_id_, .key = key};
}

Record Store::find_as_sent(const std::string& key) {
  Record record = find_or_new(key);
  if (record.run != 0) open_run().rewind(record);
  return record;
}

std::vector<Record> Store::in_stage(Stage stage, Lane lane, size_t limit) {
  return load("record_queue", {sync_id_, stage, lane == Lane::bulk}, limit);
}

std::vector<Record> Store::in_stage(Stage stage, Lane lane, size_t limit, QueueFront& front) {
  std::vector<Record> records;
  for (auto place = front.ahead.begin(); place != front.ahead.end() && records.size() < limit;) {
    std::optional<Record> record = find(place->second);
    if (record && record->stage == stage && record->lane() == lane && record->due_at == place->first) {
      records.push_back(std::move(*record));
      ++place;
    } else {
      place = front.ahead.erase(place);
    }
  }
  if (records.size() == limit) return records;
  std::vector<Record> rest = from_head(stage, lane, limit - records.size(), front.head);
  if (!front.head) front.ahead.clear();
  if (records.empty()) return rest;
  std::ranges::move(rest, std::back_inserter(records));
  return records;
}

std::vector<Record> Store::from_head(Stage stage, Lane lane, size_t limit, std::optional<Place>& head) {
  using Last = pg::Table::Last;
  if (head && head->first == kNever) return {};
  const bool bulk = lane == Lane::bulk;
  std::vector<Record> records =
      head ? load("record_queue", {sync_id_, stage, bulk, head->first, head->second}, limit, Last::from)
           : in_stage(stage, lane, limit);
  if (head && records.size() < limit)
    std::ranges::move(
        load("record_queue", {sync_id_, stage, bulk, head->first}, limit - records.size(), Last::after),
        std::back_inserter(records));
  head = records.empty() ? Place(kNever, "") : Place(records[0].due_at, records[0].key);
  if (!records.empty() && (head->first == kAlways || head->first == kNever)) head.reset();  // no exact times
  return records;
}

std::vector<Record> Store::wanting(const std::string& value, size_t limit) {
  return load("record_wants", {sync_id_, index_text(value)}, limit);
}

std::vector<Record> Store::holding(const std::string& value) {
  return load("record_holds", {sync_id_, index_text(value)}, 2);
}

void Store::gather_news(const Record& record, const Text& wants, const Text& holds) {
  const pg::Row& before = record.stored.row;
  const auto was = [&](int column) { return before.empty() ? Text() : before[column].as<Text>(); };
  // What follows from a change is part of that change, as far as `wait` goes.
  const bool was_marked = !before.empty() && !before[Record::kMarkedAt].is_null();
  const auto add = [&](auto kind, const Text& value) {
    if (!value) return;
    const Time stamp = was_marked ? before[Record::kMarkedAt].get<Time>() : std::min(record.stamp, now());
    news_.push_back({kind, *value, record.key, stamp, record.lane()});
  };
  if (was(Record::kHolds) != holds) {
    add(News::released, was(Record::kHolds));
    add(News::taken, holds);
  }
  if (was(Record::kWants) != wants) add(News::rival_left, was(Record::kWants));
  if (was(Record::kWants) != wants ||
      (!before.empty() && before[Record::kPresent].get<bool>() != record.present))
    add(News::holder_changed, holds);
}

void Store::count(const pg::Stored& stored, int sign) {
  if (stored.tuple == nullptr) return;
  const auto run = stored.row[Record::kRun].get<int64_t>();
  tally_.count(stored.row, run != 0 && run == open_run().number ? run : 0, sign);
}

void Store::save(Record& record) {
  count(record.stored, -1);
  gather_news(record, record.wants, record.holds);
  table_.save(record.stored, record.columns([](auto&... columns) { return pg::row_of(columns...); }));
  count(record.stored, 1);
  if (saved_) saved_(record);
}

void Store::remove(Record& record) {
  if (record.stored.tuple == nullptr) return;
  gather_news(record, std::nullopt, std::nullopt);
  if (!record.stored.row[Record::kProblemKinds].is_null())
    pg::sql("DELETE FROM syncline.call WHERE sync_id = $1 AND key = $2 AND kept", {sync_id_, record.key});
  count(record.stored, -1);
  table_.remove(record.stored);
}

void Store::tell_neighbours(const Definition& definition) {
  for (const News& news : std::exchange(news_, {})) {
    std::vector<Record> others = news.kind == News::taken
                                     ? holding(news.value)
                                     : wanting(news.value, news.kind == News::rival_left ? 2 : SIZE_MAX);
    if (news.kind == News::rival_left && others.size() > 1) continue;  // still shared
    for (Record& other : others) {
      if (other.key == news.key || (news.kind != News::taken && !other.problem_kinds)) continue;
      if (news.kind == News::taken) {
        // The vendor lets only one have it, so what we remember of the other is out of date.
        Remote remote = other.remote();
        if (other.stage == Stage::in_flight || !remote.id) continue;
        remote.existence = Existence::lost;
        other.set_remote(remote, definition);
      }
      other.mark({news.stamp, news.lane, "a change to " + news.key + ", which shares a value with it",
                  news.kind == News::released ? Ask::value_released : Ask::nothing});
      save(other);
    }
  }
}

}  // namespace syncline
