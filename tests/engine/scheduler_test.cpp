// The scheduler and the block pool, without a model.

#include "engine/scheduler.h"

#include <deque>
#include <numeric>
#include <set>

#include "base/random.h"
#include "support/property.h"

namespace tenon {
namespace {

constexpr int kBlockSize = 4;
constexpr int kMaxLength = 40;

using testing::check_property;
using testing::pick;

// Stands in for a model. A cache slot holds a digest of the salt and every token up to its position, so
// reading a slot that was stale, freed or another's is caught. Steps run late, as they do in a pipeline.
class Simulation {
 public:
  explicit Simulation(const SchedulerConfig& config)
      : config_(config), scheduler_(config), cache_(size_t{kBlockSize} * config.blocks[CacheGroup::kSelf]) {}

  void add() {
    const RequestId id = jobs_.size();
    Job& job = jobs_.emplace_back();
    job.salt = pick(0, 5) == 0 ? 1 : 0;
    // Few distinct prompts, so that prefixes are often shared.
    const int fork = pick(0, kMaxLength);
    for (int i = pick(1, kMaxLength - 1); i > 0; --i)
      job.tokens.push_back(std::ssize(job.tokens) == fork ? 1 : 0);
    const auto length = static_cast<int>(job.tokens.size());
    job.final_length = pick(length + 1, kMaxLength);
    job.unscored = {0, pick(0, 3) == 0 ? length - 1 : 0};
    scheduler_.add({id, pick(0, 2), job.tokens, job.unscored, root_hash(std::to_string(job.salt))});
  }

  void cancel() {
    if (!jobs_.empty()) end(pick(0, static_cast<int>(jobs_.size()) - 1));
  }

  bool schedule() {
    ScheduledStep scheduled = scheduler_.schedule();
    RC_ASSERT(std::ssize(scheduled.step.rows) <= config_.token_budget);
    RC_ASSERT(scheduler_.running() <= config_.max_sequences);
    if (scheduled.step.empty()) return false;
    outstanding_.push_back(std::move(scheduled));
    return true;
  }

  bool complete() {
    if (outstanding_.empty()) return false;
    const ScheduledStep scheduled = std::move(outstanding_.front());
    outstanding_.pop_front();
    run(scheduled);
    std::vector<TokenId> tokens;
    for (const auto& [id, position, samples] : scheduled.logits) {
      Job& job = jobs_[id];
      RC_ASSERT(position == (samples ? std::ssize(job.tokens) - 1 : job.unscored.begin++));
      tokens.push_back(digest(job, position) % 4 == 0 ? 1 : 0);
      if (samples) job.tokens.push_back(tokens.back());
      if (samples) RC_ASSERT(job.unscored.size() == 0);
    }
    scheduler_.apply(scheduled, tokens);
    for (const RequestId id : scheduled.requests) {
      if (std::ssize(jobs_[id].tokens) == jobs_[id].final_length) end(id);
    }
    return true;
  }

  void drain() {
    // Even if only the first in the queue advanced, by one token a step and starting over once.
    for (size_t steps = 0; schedule() || !outstanding_.empty(); ++steps) {
      RC_ASSERT(steps <= jobs_.size() * 2 * kMaxLength);
      while (complete()) continue;
    }
    for (const Job& job : jobs_) RC_ASSERT(job.ended);
    RC_ASSERT(scheduler_.pool().free_count() == scheduler_.pool().capacity());
  }

  uint64_t preemptions() const { return scheduler_.preemptions(); }

 private:
  struct Job {
    int salt = 0;
    std::vector<TokenId> tokens;
    int final_length = 0;
    Range unscored;
    bool ended = false;
  };

  static uint64_t digest(const Job& job, int position) {
    return std::accumulate(job.tokens.begin(), job.tokens.begin() + position + 1, uint64_t{1} + job.salt,
                           random_at);
  }

  void end(RequestId id) {
    if (!std::exchange(jobs_[id].ended, true)) scheduler_.remove(id);
  }

  void run(const ScheduledStep& scheduled) {
    const Step& step = scheduled.step;
    const auto slot = [&](int sequence, int position) -> uint64_t& {
      const BlockId block = step.block_table(sequence, CacheGroup::kSelf)[position / kBlockSize];
      RC_ASSERT(scheduler_.pool().is_held(block));
      return cache_.at(block * kBlockSize + position % kBlockSize);
    };
    for (const auto& [token, position, sequence] : step.rows) {
      const Job& job = jobs_[scheduled.requests[sequence]];
      RC_ASSERT(token == job.tokens.at(position));
      slot(sequence, position) = digest(job, position);
    }
    for (int sequence = 0; sequence < std::ssize(step.sequences); ++sequence) {
      const Job& job = jobs_[scheduled.requests[sequence]];
      const int last = step.rows[step.sequences[sequence].rows.end - 1].position;
      for (int position = 0; position <= last; ++position)
        RC_ASSERT(slot(sequence, position) == digest(job, position));
    }
  }

  SchedulerConfig config_;
  Scheduler scheduler_;
  std::vector<uint64_t> cache_;
  std::vector<Job> jobs_;
  std::deque<ScheduledStep> outstanding_;
};

TEST(Scheduler, NothingIsMisreadLeakedOrStarved) {
  uint64_t preemptions = 0;
  check_property(300, [&] {
    const bool chunked = pick(0, 4) > 0;
    Simulation simulation({.token_budget = chunked ? pick(1, 50) : pick(kMaxLength, 90),
                           .max_sequences = pick(1, 8),
                           .block_size = kBlockSize,
                           .blocks = {{kMaxLength / kBlockSize + pick(0, 12)}},
                           .prefix_caching = pick(0, 3) > 0,
                           .chunked_prefill = chunked,
                           .stages = pick(1, 3)});
    for (int events = pick(1, 120); events > 0; --events) {
      const int event = pick(0, 19);
      if (event < 3) {
        simulation.add();
      } else if (event < 4) {
        simulation.cancel();
      } else if (event < 12) {
        simulation.schedule();
      } else {
        simulation.complete();
      }
    }
    simulation.drain();
    preemptions += simulation.preemptions();
  });
  EXPECT_GT(preemptions, 100);
}

TEST(BlockPool, AgreesWithAPlainModel) {
  check_property(300, [] {
    const int capacity = pick(1, 8);
    BlockPool pool(capacity);
    std::multiset<BlockId> held;
    std::map<BlockId, int> contents;
    const auto hash = [](int content) { return root_hash(std::to_string(content)); };
    const auto distinct_held = [&] { return std::ssize(std::set(held.begin(), held.end())); };
    for (int events = pick(1, 100); events > 0; --events) {
      const int content = pick(0, 9);
      const std::optional<BlockId> found = pool.find(hash(content));
      const auto has_content = [&](const auto& entry) { return entry.second == content; };
      RC_ASSERT(found.has_value() == std::ranges::any_of(contents, has_content));
      if (found) RC_ASSERT(contents.at(*found) == content);
      if (!held.empty() && pick(0, 1) == 0) {
        const auto holder = std::next(held.begin(), pick(0, static_cast<int>(held.size()) - 1));
        pool.release(held.extract(holder).value());
      } else if (found && pick(0, 3) > 0) {
        pool.retain(*held.insert(*found));
      } else if (pool.free_count() > 0) {
        std::set<BlockId> taken(held.begin(), held.end());
        for (const auto& [block, its_content] : contents) taken.insert(block);
        const BlockId block = pool.allocate();
        RC_ASSERT(block >= 0 && block < capacity && !held.contains(block));
        RC_ASSERT(contents.erase(block) == 0 || std::ssize(taken) == capacity);
        pool.publish(*held.insert(block), hash(content));
        if (std::ranges::none_of(contents, has_content)) contents[block] = content;
      }
      RC_ASSERT(pool.free_count() == capacity - distinct_held());
    }
  });
}

TEST(BlockPool, EvictsTheLeastRecentlyUsed) {
  BlockPool pool(2);
  for (const char* name : {"a", "b"}) {
    const BlockId block = pool.allocate();
    pool.publish(block, root_hash(name));
    pool.release(block);
  }
  pool.retain(*pool.find(root_hash("a")));
  pool.release(*pool.find(root_hash("a")));
  pool.allocate();
  EXPECT_TRUE(pool.find(root_hash("a")));
  EXPECT_FALSE(pool.find(root_hash("b")));
}

Scheduler roomy_scheduler(int token_budget, int max_sequences = 8) {
  return Scheduler({token_budget, max_sequences, kBlockSize, {{100}}});
}

ScheduledStep step_once(Scheduler& scheduler) {
  ScheduledStep scheduled = scheduler.schedule();
  scheduler.apply(scheduled, std::vector<TokenId>(scheduled.logits.size(), 9));
  return scheduled;
}

TEST(Scheduler, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const int budget : {7, 200}) {
    Scheduler scheduler = roomy_scheduler(budget);
    for (RequestId id = 0; id < 4; ++id) {
      std::vector<TokenId> prompt(33, 1);
      prompt.back() = static_cast<TokenId>(id + 2);
      scheduler.add({.id = id, .tokens = prompt});
    }
    int prefix_rows = 0;
    for (int i = 0; i < 10; ++i) {
      for (const StepRow& row : step_once(scheduler).step.rows) prefix_rows += row.position < 32 ? 1 : 0;
    }
    EXPECT_EQ(prefix_rows, 32);
    EXPECT_EQ(scheduler.sequence(3).cached_tokens, 32);
  }
}

TEST(Scheduler, ALongPromptDoesNotHoldUpARunningStream) {
  Scheduler scheduler = roomy_scheduler(8);
  scheduler.add({.id = 0, .tokens = {1}});
  step_once(scheduler);
  scheduler.add({.id = 1, .tokens = std::vector<TokenId>(70, 2)});
  for (int i = 0; i < 10; ++i) EXPECT_EQ(step_once(scheduler).step.rows.size(), 8);
  EXPECT_EQ(scheduler.sequence(0).known(), 12);
  EXPECT_EQ(scheduler.sequence(1).known(), 71);
}

TEST(Scheduler, DecodingSequencesSpreadOverThePipeline) {
  Scheduler scheduler({64, 8, kBlockSize, {{100}}, true, true, 3});
  for (RequestId id = 0; id < 6; ++id) scheduler.add({.id = id, .tokens = {1}});
  step_once(scheduler);
  for (RequestId first = 0; first < 6; first += 2) {
    EXPECT_EQ(scheduler.schedule().requests, (std::vector<RequestId>{first, first + 1}));
  }
}

TEST(Scheduler, APromptFillsThePipelineBesideARunningStream) {
  Scheduler scheduler({8, 8, kBlockSize, {{100}}, true, true, 3});
  scheduler.add({.id = 0, .tokens = {1}});
  scheduler.add({.id = 1, .tokens = std::vector<TokenId>(70, 2)});
  step_once(scheduler);
  for (int stage = 0; stage < 3; ++stage) EXPECT_EQ(scheduler.schedule().step.rows.size(), 8);
}

TEST(Scheduler, LowerPriorityValuesGoFirst) {
  Scheduler scheduler = roomy_scheduler(8, 1);
  scheduler.add({.id = 0, .priority = 5, .tokens = {1}});
  scheduler.add({.id = 1, .priority = -1, .tokens = {1}});
  EXPECT_EQ(step_once(scheduler).requests, std::vector<RequestId>{1});
}

}  // namespace
}  // namespace tenon
