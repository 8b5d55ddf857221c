#pragma once

namespace syncline {

void register_launcher();

}  // namespace syncline
