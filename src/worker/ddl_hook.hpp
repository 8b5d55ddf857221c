// The two commands on the extension itself that it has to hear of.
#pragma once

namespace syncline {

void register_ddl_hook();

}  // namespace syncline
