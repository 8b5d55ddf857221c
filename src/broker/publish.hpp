// Messages that begin in this database.
#pragma once

#include "broker/user_code.hpp"

namespace syncline {

// Validates a request. A reply is addressed to the node that asked.
void publish_checked(const UserCode& code, Messages& messages, const Operation& operation, Message& message);

// The argument's text; it must not be null.
const std::string& required(const pg::Value& argument, const char* name);

}  // namespace syncline
