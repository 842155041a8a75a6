// How the scheduler shares steps and places among requests that keep coming.

#include <map>

#include "engine/schedule/scheduler.h"
#include "support/property.h"

namespace tenon {
namespace {

constexpr int kBlockSize = 4;

using testing::check_property;
using testing::pick;

class Traffic {
 public:
  explicit Traffic(const SchedulerConfig& config) : scheduler_(config) {}

  // Returns the id of the request's first sequence. No two requests share a prefix.
  RequestId add(int prompt, int output, int choices = 1, int64_t priority = 0) {
    const RequestId first = next_id_;
    for (int before = 0; before < choices; ++before) {
      left_[next_id_] = output;
      scheduler_.add({.id = next_id_++,
                      .priority = priority,
                      .tokens = std::vector<TokenId>(prompt, static_cast<TokenId>(first)),
                      .siblings = {before, choices - 1 - before}});
    }
    return first;
  }

  void step() {
    const ScheduledStep scheduled = scheduler_.schedule();
    scheduler_.apply(scheduled, std::vector<TokenId>(scheduled.logits.size(), 9));
    for (const auto& row : scheduled.logits) {
      if (--left_.at(row.id) > 0) continue;
      left_.erase(row.id);
      scheduler_.remove(row.id);
    }
  }

  int steps_until_done(RequestId id, int most) {
    int steps = 0;
    for (; !is_done(id) && steps <= most; ++steps) step();
    return steps;
  }

  bool is_done(RequestId id) const { return !left_.contains(id); }
  int tokens_left(RequestId id) const { return left_.at(id); }
  int waiting() const { return scheduler_.waiting(); }

 private:
  Scheduler scheduler_;
  std::map<RequestId, int> left_;
  RequestId next_id_ = 0;
};

TEST(Fairness, AShortPromptPassesLongOnesWithinAFewSteps) {
  check_property(100, [] {
    Traffic traffic({pick(16, 64), 16, {kBlockSize, 4000}});
    for (int i = pick(1, 6); i > 0; --i) traffic.add(pick(1000, 2000), 5);
    for (int i = pick(0, 10); i > 0; --i) traffic.step();
    RC_ASSERT(traffic.steps_until_done(traffic.add(pick(1, 8), 1), 2) <= 2);
  });
}

TEST(Fairness, ARequestGetsAPlaceThoughOthersChoicesFillThemAll) {
  check_property(100, [] {
    Traffic traffic({pick(16, 300), pick(4, 64), {kBlockSize, 20000}});
    for (int i = pick(1, 3); i > 0; --i) traffic.add(pick(1, 20), 200, 128);
    for (int i = pick(0, 50); i > 0; --i) traffic.step();
    RC_ASSERT(traffic.steps_until_done(traffic.add(2, 1), 8) <= 8);
  });
}

TEST(Fairness, AStreamGainsATokenInEveryStep) {
  check_property(100, [] {
    Traffic traffic({pick(16, 64), pick(8, 32), {kBlockSize, 20000}});
    traffic.add(5, 300, pick(1, 128));
    const RequestId stream = traffic.add(3, 200);
    while (traffic.tokens_left(stream) == 200) traffic.step();
    for (int left = 198; left > 100; --left) {
      if (pick(0, 20) == 0) traffic.add(pick(1, 500), pick(1, 50), pick(1, 64));
      traffic.step();
      RC_ASSERT(traffic.tokens_left(stream) == left);
    }
  });
}

TEST(Fairness, LargeWorkEndsThoughSmallWorkNeverDoes) {
  check_property(150, [] {
    const int prompt = pick(50, 400);
    const int choices = pick(1, 6);
    // The cache may have room for the large request only when nothing else runs.
    Traffic traffic({.token_budget = pick(2, 40),
                     .max_sequences = pick(1, 12),
                     .caches = {kBlockSize, prompt / kBlockSize + pick(3, 40)},
                     .positions_per_token = pick(0, 2) * 50});
    for (int i = pick(0, 5); i > 0; --i) traffic.add(pick(1, 5), pick(1, 5));
    const RequestId last = traffic.add(prompt, 4, choices) + choices - 1;
    for (int steps = 0; !traffic.is_done(last); ++steps) {
      RC_ASSERT(steps < choices * (2 * prompt + 400));
      while (traffic.waiting() < choices + 10) traffic.add(pick(1, 5), pick(1, 5));
      traffic.step();
    }
  });
}

TEST(Fairness, APromptThatNeedsTheWholeCacheDoesNotWaitForAllOfAnOlderRequest) {
  Traffic traffic({64, 16, {kBlockSize, 66}});
  const RequestId last = traffic.add(3, 14, 120) + 119;
  traffic.step();
  EXPECT_LE(traffic.steps_until_done(traffic.add(260, 1), 1000), 30);
  EXPECT_LE(traffic.steps_until_done(last, 2000), 150);
}

TEST(Fairness, PrioritiesRuleOverSize) {
  Traffic traffic({8, 4, {kBlockSize, 100}});
  const RequestId small = traffic.add(2, 1, 1, 1);
  EXPECT_EQ(traffic.steps_until_done(traffic.add(80, 1), 10), 10);
  EXPECT_FALSE(traffic.is_done(small));
}

}  // namespace
}  // namespace tenon
