// Small SQL functions that only C can provide.
#include "pg/datum.hpp"
#include "pg/function.hpp"
#include "pg/mailbox.hpp"
#include "pg/transaction.hpp"

namespace syncline::pg {
namespace {

Value caller(const Row& /*arguments*/) { return calling_role(); }

Value take_lock(const Row& arguments) {
  lock(arguments[1].text().c_str(), arguments[0].as<int>());
  return {};
}

Value wake(const Row& /*arguments*/) {
  mail_at_commit().work = true;
  return {};
}

Value invalidate(const Row& arguments) {
  announce_change(arguments[0].text().c_str());
  return wake(arguments);
}

// Something that a copy of the data directory does not take along.
Value site(const Row& /*arguments*/) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a backend has one thread that touches the environment
  if (const char* shared = getenv("SYNCLINE_SITE"); shared != nullptr && *shared != '\0')
    return storable(shared);  // NOLINT(concurrency-mt-unsafe)
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return storable(std::string(host.data()) + ":" + DataDir);
}

Value identity(const Row& arguments) {
  // The table's own OID tells a restore into the same database from the original.
  return "database " + std::to_string(MyDatabaseId) + "/" + std::to_string(own_relation("environment")) +
         " of system " + std::to_string(GetSystemIdentifier()) + " at " + site(arguments).text();
}

// AT TIME ZONE would read a name such as CET as an abbreviation, with no daylight saving.
Value local_time(const Row& arguments) {
  const char* zone = to_server(arguments[1].text());
  const TimestampTz at = DatumGetTimestampTz(to_datum(arguments[0], TIMESTAMPTZOID));
  return from_server(call([&] {
    const int level = NewGUCNestLevel();
    set_config_option("TimeZone", zone, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    const Datum local = DirectFunctionCall1(timestamptz_timestamp, TimestampTzGetDatum(at));
    AtEOXact_GUC(false, level);
    return JsonEncodeDateTime(nullptr, local, TIMESTAMPOID, nullptr);
  }));
}

}  // namespace

SYNCLINE_FUNCTION(caller)
SYNCLINE_FUNCTION(take_lock)
SYNCLINE_FUNCTION(wake)
SYNCLINE_FUNCTION(invalidate)
SYNCLINE_FUNCTION(identity)
SYNCLINE_FUNCTION(local_time)

}  // namespace syncline::pg

// Raises an error that the server log shows without the statement, which has a secret in it.
extern "C" {
PG_FUNCTION_INFO_V1(syncline_refuse_quietly);
Datum syncline_refuse_quietly(PG_FUNCTION_ARGS) {
  ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
          errmsg("%s", TextDatumGetCString(PG_GETARG_DATUM(0))),
          errhint("%s", TextDatumGetCString(PG_GETARG_DATUM(1))), errhidestmt(true), errhidecontext(true));
}
}
