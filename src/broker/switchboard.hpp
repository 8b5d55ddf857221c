// Calls that a session waits for. They go through the worker, which counts and logs them, because the session
// may roll back.
#pragma once

#include <list>

#include "broker/courier.hpp"

namespace syncline {

// What a session sends. The answer is an error, or one line: status, failure, body and content type.
struct Question {
  int destination_id = 0;
  int routing_id = 0;  // 0: a ping
  std::string body;
  std::string sent;  // as transformed

  Texts line() const { return {std::to_string(destination_id), std::to_string(routing_id), body, sent}; }
  static Question from(const Texts& line) {
    return {std::stoi(line.at(0).value_or("")), std::stoi(line.at(1).value_or("")), line.at(2).value_or(""),
            line.at(3).value_or("")};
  }
};

class Switchboard {
 public:
  explicit Switchboard(FindDestination find) : find_destination_(std::move(find)) {}

  // Outside a transaction: takes in new callers, and moves their messages along.
  void listen();
  void receive(Call call);

  Time due() const;
  Time work_for(int destination_id) const;
  // As for a Courier.
  void work();
  void committed();
  void aborted(const Error& error);

 private:
  struct Caller {
    enum class Stage { silent, waiting, staged, in_flight, answered, logged, over };

    std::unique_ptr<pg::Channel> channel;
    Stage stage = Stage::silent;
    Time asked;
    Question question;
    Message message;
    Call call;
  };

  Time due(const Caller& caller) const;
  void place(Caller& caller);
  static void log(Caller& caller);

  FindDestination find_destination_;
  std::list<Caller> callers_;
};

}  // namespace syncline
