#include "pg/process.hpp"

#include "pg/datum.hpp"

namespace syncline::pg {

BackgroundWorker describe_process(const char* function, const char* type) {
  BackgroundWorker process{};
  process.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
  process.bgw_start_time = BgWorkerStart_RecoveryFinished;  // so a standby sends nothing
  process.bgw_restart_time = BGW_NEVER_RESTART;
  strlcpy(process.bgw_library_name, "syncline", sizeof process.bgw_library_name);
  strlcpy(process.bgw_function_name, function, sizeof process.bgw_function_name);
  strlcpy(process.bgw_name, type, sizeof process.bgw_name);
  strlcpy(process.bgw_type, type, sizeof process.bgw_type);
  return process;
}

BackgroundWorkerHandle* launch_process(BackgroundWorker description) {
  description.bgw_notify_pid = MyProcPid;
  return call([&] {
    BackgroundWorkerHandle* handle = nullptr;
    MemoryContext context = MemoryContextSwitchTo(TopMemoryContext);
    RegisterDynamicBackgroundWorker(&description, &handle);
    MemoryContextSwitchTo(context);
    return handle;
  });
}

void start_background_process(ObjectId database) {
  pqsignal(SIGTERM, die);
  pqsignal(SIGHUP, SignalHandlerForConfigReload);
  BackgroundWorkerUnblockSignals();
  BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
}

void reload_settings() {
  if (ConfigReloadPending == 0) return;
  ConfigReloadPending = 0;
  call([] { ProcessConfigFile(PGC_SIGHUP); });
}

}  // namespace syncline::pg
