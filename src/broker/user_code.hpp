// Running what users gave an operation or routing: validators, filters, transforms and handlers.
#pragma once

#include "broker/message.hpp"

namespace syncline {

class UserCode {
 public:
  explicit UserCode(std::shared_ptr<const Definitions> definitions = Definitions::current())
      : all(std::move(definitions)) {}

  // Each of these rolls back its own work if it throws.
  void validate(const Operation& operation, const Message& message) const;
  bool passes(const Routing& routing, const Message& message) const;
  std::string transform(const Routing& routing, const Transform& transform, const Message& message) const;
  // The body for a routing's destination.
  std::string outgoing(const Routing& routing, const Message& message) const;
  // Its answer, if it gives one.
  Text handle(const Routing& routing, const Message& message) const;

  // Throws if the body is not of the type that the function or stylesheet takes.
  static void check_input(const Transform& code, const std::string& body);

  const std::shared_ptr<const Definitions> all;

 protected:
  bool is_hurried_ = false;

 private:
  Text call(const std::string& function, const Author& author, Duration timeout, bool may_write,
            const Message& message) const;
};

// Filters and transforms in the worker itself, where all other work waits for them. Code that is not quick is
// stopped, and left to a helper for the next minute.
class QuickCode : private UserCode {
 public:
  explicit QuickCode(std::shared_ptr<const Definitions> definitions) : UserCode(std::move(definitions)) {
    is_hurried_ = true;
  }

  static bool is_slow(const Routing& routing) { return routing.slow_until > now(); }
  // These are empty if it is too slow.
  std::optional<bool> passes(const Routing& routing, const Message& message) const;
  Text outgoing(const Routing& routing, const Message& message) const;

 private:
  template <class Body>
  auto if_quick(const Routing& routing, const Message& message, Body body) const
      -> std::optional<decltype(body())>;
};

// Whether the same message may well succeed later.
bool is_passing(const Error& error);

// The gateway tells a sender's faults from ours by their code, and shows the sender only the first kind. Of
// what our users' code raises, only a plain RAISE is meant for the sender.
template <class Body>
auto as_ours(const std::string& whose, Body body) {
  try {
    return body();
  } catch (Error& error) {
    if (error.code != "P0001" && !is_passing(error)) error.code = "38000";
    error.message = whose + ": " + error.message;
    throw;
  }
}

}  // namespace syncline
