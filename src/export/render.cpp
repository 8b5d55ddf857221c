// The bytes of a file are made once and stored, so that no later change of options or library can alter a
// run.
#include "export/export.hpp"

namespace syncline {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 19U;

std::string padded(int64_t number, size_t digits) {
  const std::string text = std::to_string(number);
  return std::string(digits - std::min(digits, text.size()), '0') + text;
}

class Chunks {
 public:
  Chunks(const Sync& sync, int64_t run) : sync_(sync), run_(run) {}

  void flush() {
    if (text.empty()) return;
    Text encoded = sync_.binding->encoder.value().encode(std::exchange(text, {}));
    if (!encoded)
      throw Error("22P05",
                  "a heading, the trailer or a removed row has a character that the file's encoding lacks",
                  "Choose another encoding.");
    checksum.add(*encoded);
    bytes += static_cast<int64_t>(encoded->size());
    pg::Stored stored;
    pg::Table("export_chunk").save(stored, {sync_.id, run_, ++count_, std::move(encoded)});
  }

  std::string text;
  int64_t bytes = 0;
  pg::Sha256 checksum;

 private:
  const Sync& sync_;
  int64_t run_;
  int count_ = 0;
};

}  // namespace

Run render_run(const Sync& sync, int64_t number, bool full, int64_t omitted, Time started) {
  const Layout& layout = sync.binding->layout.value();
  Run run{number};
  const auto has_rows = pg::sql_value<bool>(
      "SELECT EXISTS (SELECT FROM syncline.export_row WHERE sync_id = $1 AND run = $2)", {sync.id, number});
  const auto local =
      pg::sql_value<std::string>("SELECT to_char(syncline._local_time($1, $2), 'YYYYMMDDHH24MISS')",
                                 {started, sync.binding->config.time_zone});
  const auto value_of = [&](std::string_view name) {
    if (name == "sync") return sync.name;
    if (name == "date" || name == "time") return name == "date" ? local.substr(0, 8) : local.substr(8);
    return padded(name.starts_with("run") ? run.number : run.added + run.changed + run.removed,
                  name == "run6"     ? 6
                  : name == "count9" ? 9
                                     : 0);
  };

  Chunks chunks(sync, run.number);
  int64_t escaped = 0;
  if (has_rows || layout.options().when_empty == "header") {
    layout.begin(chunks.text);
    pg::Statement rows(
        "SELECT action, data, key FROM syncline.export_row WHERE sync_id = $1 AND run = $2 ORDER BY " +
        pg::sql_value<std::string>("SELECT syncline._key_order($1::int)", {sync.id}));
    rows.stream_text({sync.id, run.number}, [&](pg::TextRow row) {
      ++(row[0] == "D" ? run.removed : row[0] == "A" ? run.added : run.changed);
      const Json data = parse_json(row[1].value_or(""));
      // A removed or unchanged row has the values that it was last sent with, perhaps in another layout.
      if (const std::optional<Problem> problem =
              full || row[0] == "D" ? sync.binding->misfit(data) : std::nullopt)
        throw Error("22001", "key " + quote(row[2].value_or("")) + ": " + problem->detail,
                    "Widen the layout for this run.");
      escaped += layout.line(chunks.text, std::string(row[0].value_or("")), data);
      if (chunks.text.size() >= kChunkBytes) chunks.flush();
    });
    layout.end(chunks.text, value_of);
    chunks.flush();
  }
  const bool has_file = has_rows || layout.options().when_empty != "skip";
  const Text file = has_file ? Text(expand(layout.options().file_name, value_of)) : Text();
  if (pg::sql_value<bool>("SELECT EXISTS (SELECT FROM syncline.export_run WHERE sync_id = $1 AND file = $2)",
                          {sync.id, file}))
    throw Error("58P02", "an earlier run already has the file name " + quote(file.value_or("")),
                "Export again in a second, or put {run} in options.file_name.");
  pg::sql(
      R"(INSERT INTO syncline.export_run (sync_id, run, cut_at, duration, "full", added, changed, removed, omitted, escaped, file, bytes, checksum, due_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, CASE WHEN $11 IS NOT NULL THEN $3 END))",
      {sync.id, run.number, started, now() - started, full, run.added, run.changed, run.removed, omitted,
       escaped, file, chunks.bytes, chunks.checksum.finish_in_hex()});
  return run;
}

}  // namespace syncline
