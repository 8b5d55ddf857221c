// Which node a request comes from.
#pragma once

#include "base/text.hpp"

namespace syncline {

struct Proof {
  Text sender;                    // its name, if it gave one
  Text credential;                // a bearer token or password
  Text signature, id, signed_at;  // the three headers of Standard Webhooks
  std::string_view signed_body;
};

// The destination's id. The error is the same whether the node is unknown or its proof wrong.
int authenticate(const Proof& proof);

}  // namespace syncline
