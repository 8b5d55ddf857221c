// What all of our background processes share.
#pragma once

#include "pg/value.hpp"

struct BackgroundWorker;
struct BackgroundWorkerHandle;

namespace syncline::pg {

BackgroundWorker describe_process(const char* function, const char* type);

// Null if there is no free slot. Our latch is set when it starts and stops.
BackgroundWorkerHandle* launch_process(BackgroundWorker description);

// Installs signal handlers and connects; to no database if it is 0. PostgreSQL's errors pass straight
// through.
void start_background_process(ObjectId database);

// Rereads the configuration files if the server has been told to.
void reload_settings();

}  // namespace syncline::pg
