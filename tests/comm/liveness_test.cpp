#include "comm/job/liveness.h"

#include <gmock/gmock.h>

#include <functional>

namespace tenon {
namespace {

using enum Liveness::Fault;
using testing::ElementsAre;

constexpr double kPatience = 8;

// Process 0's view of four. Each second, `heartbeat` gives what a process says, if anything.
std::optional<Liveness::Verdict> watch(int seconds,
                                       const std::function<std::optional<Heartbeat>(int, int)>& heartbeat) {
  Liveness liveness(0, 4, kPatience);
  for (int second = 0; second < seconds; ++second) {
    for (int process = 0; process < 4; ++process) {
      if (const auto said = heartbeat(process, second)) liveness.hear(process, *said);
    }
    if (auto verdict = liveness.after(1)) return verdict;
  }
  return std::nullopt;
}

TEST(Liveness, IdleProcessesMayStayStillForEver) {
  EXPECT_FALSE(watch(100, [](int, int) { return Heartbeat(); }));
}

TEST(Liveness, OthersMayWaitAnyTimeForOneThatMoves) {
  EXPECT_FALSE(watch(100, [](int process, int second) {
    return process == 2 ? Heartbeat{.moves = static_cast<uint64_t>(second / 5), .working = true}
                        : Heartbeat{.working = true, .blocked_on = {2}};
  }));
}

TEST(Liveness, BlamesTheSilentAndNotThoseThatWaitForThem) {
  const auto verdict = watch(10, [](int process, int second) {
    return process == 3 && second > 0 ? std::nullopt
                                      : std::optional(Heartbeat{.working = true, .blocked_on = {3}});
  });
  ASSERT_TRUE(verdict);
  EXPECT_EQ(verdict->fault, kSilent);
  EXPECT_THAT(verdict->processes, ElementsAre(3));
}

TEST(Liveness, OneThatHearsNobodyBlamesItself) {
  const auto verdict = watch(10, [](int process, int second) {
    return process > 0 && second >= process ? std::nullopt : std::optional(Heartbeat());
  });
  ASSERT_TRUE(verdict);
  EXPECT_EQ(verdict->fault, kCutOff);
  EXPECT_THAT(verdict->processes, ElementsAre(0));
}

TEST(Liveness, FindsOneThatHangsWhileOthersMove) {
  const auto verdict = watch(10, [](int process, int second) {
    return Heartbeat{.moves = static_cast<uint64_t>(process == 1 ? 0 : second), .working = true};
  });
  ASSERT_TRUE(verdict);
  EXPECT_EQ(verdict->fault, kHung);
  EXPECT_THAT(verdict->processes, ElementsAre(1));
}

TEST(Liveness, FollowsAChainOfWaitsToOneThatNeverTookItsOrder) {
  const std::vector<Heartbeat> heartbeats{
      {.expects = {3}}, {}, {.working = true, .blocked_on = {1}}, {.working = true, .blocked_on = {2}}};
  const auto verdict = watch(10, [&](int process, int) { return heartbeats[process]; });
  ASSERT_TRUE(verdict);
  EXPECT_EQ(verdict->fault, kHung);
  EXPECT_THAT(verdict->processes, ElementsAre(1));
}

TEST(Liveness, ARollCallFindsOnlyThoseThatDoNotAnswer) {
  for (const bool answers : {true, false}) {
    Liveness liveness(0, 3, kPatience);
    liveness.call_roll();
    std::optional<Liveness::Verdict> verdict;
    while (liveness.is_calling_roll()) {
      liveness.hear(1, {});
      if (answers) liveness.hear(2, {});
      verdict = liveness.after(0.05);
    }
    ASSERT_EQ(verdict.has_value(), !answers);
    if (answers) continue;
    EXPECT_EQ(verdict->fault, kGone);
    EXPECT_THAT(verdict->processes, ElementsAre(2));
  }
}

}  // namespace
}  // namespace tenon
