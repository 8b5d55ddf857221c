#include "transport/gate.hpp"

#include <gtest/gtest.h>

namespace syncline {
namespace {

using Numbers = std::vector<uint64_t>;

constexpr Time kStart(1000s);
constexpr Admission kBulk{.most_in_flight = 2, .is_bulk = true, .is_ahead = true};
constexpr Admission kLive{.most_in_flight = 3, .is_ahead = true};
constexpr Admission kCheck{.most_in_flight = 3};

Numbers admitted(Gate& gate) {
  Numbers numbers;
  while (const std::optional<Gate::Call> call = gate.admit()) numbers.push_back(call->first);
  return numbers;
}

// With 1 and 2 in flight, and 3 to 6 waiting.
Gate busy_gate() {
  Gate gate;
  for (uint64_t number = 1; number <= 6; ++number) gate.add({number, {.admission = kBulk}}, kStart);
  EXPECT_EQ(admitted(gate), Numbers({1, 2}));
  return gate;
}

TEST(Gate, LiveCallsHaveHeadroomAndOvertake) {
  Gate gate = busy_gate();
  gate.add({7, {.admission = kLive}}, kStart);
  gate.add({8, {.admission = kLive}}, kStart);
  EXPECT_EQ(admitted(gate), Numbers({7}));
  for (const Numbers& next : {Numbers({8}), Numbers(), Numbers({3})}) {
    gate.note_end({.status = 204});
    EXPECT_EQ(admitted(gate), next);
  }
}

TEST(Gate, TurnsBackWhenTheVendorAsksForAPause) {
  for (Response answer : {Response{.status = 429}, Response{.status = 503, .headers = "\nretry-after:1"}}) {
    Gate gate = busy_gate();
    answer.ended = kStart;
    gate.note_end(answer);
    EXPECT_EQ(gate.turn_back(kStart), Numbers({3, 4, 5, 6}));
    // Also those that were being claimed meanwhile, but not those claimed since the answer was heard.
    gate.add({7, {.admission = kBulk}}, kStart);
    EXPECT_EQ(gate.turn_back(kStart), Numbers({7}));
    gate.add({8, {.admission = {.is_ahead = true, .heard_until = kStart}}}, kStart);
    EXPECT_EQ(gate.turn_back(kStart), Numbers());
  }
}

TEST(Gate, RetryAfterOnASuccessAsksForNoPause) {
  Gate gate = busy_gate();
  gate.note_end({.status = 202, .headers = "\nretry-after:1", .ended = kStart});
  EXPECT_EQ(gate.turn_back(kStart), Numbers());
}

TEST(Gate, TurnsBackAfterThreeFailuresInARow) {
  Gate gate = busy_gate();
  gate.add({7, {.admission = kBulk}}, kStart);
  gate.add({8, {.admission = kBulk}}, kStart);
  for (const int status : {500, 500, 200, 400, 0}) {
    gate.note_end({.status = status, .ended = kStart});
    EXPECT_EQ(gate.turn_back(kStart), Numbers());
    EXPECT_EQ(admitted(gate).size(), 1U);
  }
  gate.note_end({.status = 401, .ended = kStart});
  EXPECT_EQ(gate.turn_back(kStart), Numbers({8}));
}

TEST(Gate, TurnsBackWhatHasWaitedLongButNoCallThatCannotBe) {
  Gate gate = busy_gate();
  gate.add({7, {.admission = kCheck}}, kStart);
  gate.add({8, {.admission = kLive}}, kStart);
  EXPECT_EQ(gate.turn_back(kStart + Gate::kLongestWait - 1us), Numbers());
  EXPECT_EQ(gate.turn_back(kStart + Gate::kLongestWait), Numbers({8, 3, 4, 5, 6}));
  EXPECT_EQ(admitted(gate), Numbers({7}));
}

}  // namespace
}  // namespace syncline
