#include "worker/ddl_hook.hpp"

#include "pg/datum.hpp"
#include "pg/sql.hpp"

namespace syncline {
namespace {

constexpr std::string_view kName = "syncline";
ProcessUtility_hook_type next_hook = nullptr;

bool drops_us(Node* command) {
  if (!IsA(command, DropStmt)) return false;
  const auto* drop = castNode(DropStmt, command);
  if (drop->removeType != OBJECT_EXTENSION &&
      (drop->removeType != OBJECT_SCHEMA || drop->behavior != DROP_CASCADE))
    return false;
  for (int i = 0; i < list_length(drop->objects); ++i)
    if (strVal(list_nth(drop->objects, i)) == kName)
      return superuser() && get_extension_oid("syncline", true) != InvalidOid;
  return false;
}

// A schema of another version may lack the function, and must still be able to go.
void lock_out_writers() {
  if (!pg::Statement("SELECT pg_catalog.to_regproc('syncline._lock_out_writers')::pg_catalog.text")
           .run()
           .at(0)
           .at(0)
           .is_null())
    pg::Statement("SELECT syncline._lock_out_writers()").run();
}

void on_command(PlannedStmt* plan, const char* text, bool is_read_only, ProcessUtilityContext context,
                ParamListInfo parameters, QueryEnvironment* environment, DestReceiver* receiver,
                QueryCompletion* completion) {
  Node* command = plan->utilityStmt;
  const bool updates_us =
      IsA(command, AlterExtensionStmt) && castNode(AlterExtensionStmt, command)->extname == kName;
  if (drops_us(command)) pg::entry(lock_out_writers);
  (next_hook != nullptr ? next_hook : standard_ProcessUtility)(plan, text, is_read_only, context, parameters,
                                                               environment, receiver, completion);
  // So that the worker compares versions again.
  if (updates_us) pg::entry([] { pg::announce_change("sync"); });
}

}  // namespace

void register_ddl_hook() { next_hook = std::exchange(ProcessUtility_hook, on_command); }

}  // namespace syncline
