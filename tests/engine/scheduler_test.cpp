// The scheduler and the block pool, without a model.

#include "engine/schedule/scheduler.h"

#include <deque>
#include <numeric>
#include <set>

#include "base/random.h"
#include "support/property.h"

namespace tenon {
namespace {

constexpr int kBlockSize = 4;
constexpr int kMaxLength = 40;
constexpr int kSlotRows = 5;
constexpr int kCorrupt = 5;

using testing::check_property;
using testing::pick;

// Stands in for a model. A cache slot holds a digest of the salt and every token up to its position, so
// reading a slot that was stale, freed or another's is caught. Steps run late, as they do in a pipeline. A
// piece of media is a number, which the encoder's slots and the cross cache's pages hold.
class Simulation {
 public:
  explicit Simulation(const SchedulerConfig& config)
      : config_(config),
        scheduler_(config),
        cache_(size_t{kBlockSize} * config.caches.blocks),
        slots_(static_cast<size_t>(config.caches.media.blocks) * config.caches.media.block_rows),
        pages_(config.caches.media.pages) {}

  void add() {
    const int count = pick(0, 3) == 0 ? pick(2, 4) : 1;
    const int priority = pick(0, 2);
    for (int before = 0; before < count; ++before) add(priority, {before, count - 1 - before});
  }

  void add(int priority, Siblings siblings) {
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
    if (!slots_.empty()) place_pieces(job);
    Sequence sequence{id,         priority, job.tokens, job.unscored, root_hash(std::to_string(job.salt)),
                      job.pieces, siblings};
    sequence.may_resample = pick(0, 2) == 0;
    job.resamples_from = sequence.may_resample ? length : kMaxLength;
    scheduler_.add(std::move(sequence));
  }

  void cancel() {
    if (!jobs_.empty()) end(pick(0, static_cast<int>(jobs_.size()) - 1));
  }

  // As for a mask that is late, or a client that does not read.
  void delay() {
    if (jobs_.empty()) return;
    const RequestId id = pick(0, static_cast<int>(jobs_.size()) - 1);
    if (jobs_[id].ended) return;
    const auto is_it = [&](const Sequence* sequence) { return sequence->id == id; };
    if (pick(0, 1) == 0 && std::ranges::any_of(scheduler_.running_sequences(), is_it))
      return scheduler_.pause(id);
    scheduler_.hold(id, true);
  }

  void end_delays() {
    for (RequestId id = 0; id < jobs_.size(); ++id) {
      if (jobs_[id].ended) continue;
      scheduler_.resume(id);
      scheduler_.hold(id, false);
    }
  }

  void draft() {
    for (const Sequence* sequence : scheduler_.running_sequences()) {
      Job& job = jobs_[sequence->id];
      if (sequence->steps_outstanding > 0 || sequence->scheduled + 1 != sequence->certain()) continue;
      while (std::ssize(job.tokens) + 1 < job.final_length && pick(0, 3) > 0 &&
             scheduler_.make_room(sequence->id)) {
        scheduler_.add_draft_token(sequence->id, job.tokens.emplace_back(pick(0, 3) == 0 ? 1 : 0));
        ++job.unverified;
      }
    }
  }

  bool schedule() {
    ScheduledStep scheduled = scheduler_.schedule();
    // The budget and preemption may take draft tokens back.
    for (RequestId id = 0; id < jobs_.size(); ++id) {
      Job& job = jobs_[id];
      if (job.ended) continue;
      const int kept = scheduler_.sequence(id).unverified;
      RC_ASSERT(kept <= job.unverified);
      job.tokens.resize(job.tokens.size() - (std::exchange(job.unverified, kept) - kept));
    }
    RC_ASSERT(std::ssize(scheduled.step.rows) <= config_.token_budget + config_.caches.media.overrun());
    RC_ASSERT(scheduler_.running() <= config_.max_sequences);
    const EncoderOrders orders = scheduler_.take_orders();
    orders_.insert(orders_.end(), orders.jobs.begin(), orders.jobs.end());
    abandoned_.insert(orders.abandoned.begin(), orders.abandoned.end());
    waits_for_encoder_ = scheduled.waits_for_encoder;
    if (scheduled.step.empty()) return false;
    outstanding_.push_back(std::move(scheduled));
    return true;
  }

  // The encoder answers in any order, and may or may not hear in time that a job was abandoned.
  bool encode() {
    if (orders_.empty()) return false;
    const auto next = orders_.begin() + pick(0, static_cast<int>(orders_.size()) - 1);
    const EncoderJob order = std::move(*next);
    orders_.erase(next);
    const int content = jobs_[order.request].pieces[order.item].keys;
    const bool filled = content != kCorrupt && (abandoned_.erase(order.blocks[0]) == 0 || pick(0, 1) == 0);
    abandoned_.erase(order.blocks[0]);
    const int block_rows = config_.caches.media.block_rows;
    for (int row = 0; row < std::ssize(order.blocks) * block_rows; ++row) {
      slots_.at(order.blocks[row / block_rows] * block_rows + row % block_rows) =
          filled ? content * kSlotRows + row : kNone;
    }
    for (const RequestId id : scheduler_.answer(order.blocks[0], filled)) {
      RC_ASSERT(std::ranges::count(jobs_[id].pieces, kCorrupt, &PieceUse::keys) > 0);
      end(id);
    }
    return true;
  }

  bool complete() {
    if (outstanding_.empty()) return false;
    const ScheduledStep scheduled = std::move(outstanding_.front());
    outstanding_.pop_front();
    run(scheduled);
    std::vector<TokenId> tokens;
    std::set<RequestId> wrong;
    for (const auto& [id, position, samples] : scheduled.logits) {
      Job& job = jobs_[id];
      if (wrong.contains(id)) {
        tokens.push_back(pick(0, 1));
        continue;
      }
      RC_ASSERT(position == (samples ? std::ssize(job.tokens) - job.unverified - 1 : job.unscored.begin++));
      tokens.push_back(digest(job, position) % 4 == 0 ? 1 : 0);
      if (!samples) continue;
      RC_ASSERT(job.unscored.size() == 0);
      // A mask may not be ready.
      const bool is_draft_token = scheduled.is_draft_token(static_cast<int>(tokens.size()) - 1);
      if ((is_draft_token || position >= job.resamples_from) && pick(0, 9) == 0) {
        tokens.back() = kNone;
        job.unverified = 0;
        job.tokens.resize(position + 1);
        wrong.insert(id);
        continue;
      }
      if (job.unverified > 0 && job.tokens[position + 1] == tokens.back()) {
        --job.unverified;
        ++accepted_drafts_;
        continue;
      }
      if (std::exchange(job.unverified, 0) > 0) wrong.insert(id);
      job.tokens.resize(position + 1);
      job.tokens.push_back(tokens.back());
    }
    scheduler_.apply(scheduled, tokens);
    for (const RequestId id : scheduled.requests) {
      if (!jobs_[id].ended) RC_ASSERT(scheduler_.sequence(id).tokens == jobs_[id].tokens);
      if (std::ssize(jobs_[id].tokens) == jobs_[id].final_length) end(id);
    }
    return true;
  }

  void drain() {
    end_delays();
    // Even if only the first in the queue advanced, by one token a step and starting over twice.
    for (size_t steps = 0; schedule() || !outstanding_.empty() || (waits_for_encoder_ && encode()); ++steps) {
      RC_ASSERT(steps <= jobs_.size() * 4 * kMaxLength);
      while (complete()) continue;
      if (pick(0, 3) == 0) draft();
    }
    while (encode()) continue;
    RC_ASSERT(scheduler_.media_held() == 0);
    for (const Job& job : jobs_) RC_ASSERT(job.ended);
    RC_ASSERT(scheduler_.pool().free_count() == scheduler_.pool().capacity());
  }

  uint64_t preemptions() const { return scheduler_.preemptions(); }
  int accepted_drafts() const { return accepted_drafts_; }
  int snapshot_hits() const { return snapshot_hits_; }

 private:
  struct Job {
    int salt = 0;
    std::vector<TokenId> tokens;
    int final_length = 0;
    Range unscored;
    std::vector<PieceUse> pieces;  // `keys` is the content
    int unverified = 0;            // of the last tokens
    bool ended = false;
    int resamples_from = 0;
    std::vector<uint64_t> logged;  // by its recurrent state
  };

  void place_pieces(Job& job) const {
    const size_t most = pages_.empty() ? 5 : pages_.size();
    for (int first = pick(0, 2) * 3; job.pieces.size() < most && pick(0, 3) > 0;
         first += pick(1, 2) * kSlotRows) {
      if (first + kSlotRows > std::ssize(job.tokens)) break;
      const int content = pick(0, 20) == 0 ? kCorrupt : pick(1, 4);
      if (!pages_.empty() && !job.pieces.empty()) job.pieces.back().positions.end = first;
      job.pieces.push_back({.digest = digest_of({bytes_of(content)}),
                            .item = static_cast<int>(job.pieces.size()),
                            .positions = {first, pages_.empty() ? first + content : kMaxLength},
                            .keys = content});
    }
  }

  uint64_t digest(const Job& job, int position) const {
    uint64_t seed = 1 + job.salt;
    for (const PieceUse& use : job.pieces) {
      if (use.positions.begin <= position) {
        seed = random_at(seed, use.positions.begin * kMaxLength + use.keys);
      }
    }
    return std::accumulate(job.tokens.begin(), job.tokens.begin() + position + 1, seed, random_at);
  }

  void check_input(const Job& job, const StepRow& row) const {
    for (const PieceUse& use : job.pieces) {
      if (!pages_.empty() || !use.positions.contains(row.position)) continue;
      RC_ASSERT(slots_.at(embedded_row(row.token)) ==
                use.keys * kSlotRows + row.position - use.positions.begin);
      RC_ASSERT(row.span_end == (config_.caches.media.is_seen_whole ? use.positions.end : 0));
      return;
    }
    RC_ASSERT(row.token == job.tokens.at(row.position));
  }

  void check_masks(const ScheduledStep& scheduled) const {
    const Step& step = scheduled.step;
    std::vector<std::vector<int>> seen(step.rows.size());
    for (const AttentionMask& mask : step.masks) {
      for (int i = mask.rows.begin; i < mask.rows.end; ++i) {
        for (const VisiblePage& page : step.pages_of(mask)) {
          seen.at(step.lists[kRowsWithMedia].at(i)).push_back(pages_.at(page.page));
        }
      }
    }
    for (int row = 0; row < std::ssize(step.rows); ++row) {
      std::vector<int> expected;
      for (const PieceUse& use : jobs_[scheduled.requests[step.rows[row].sequence]].pieces) {
        if (use.positions.contains(step.rows[row].position)) expected.push_back(use.keys);
      }
      RC_ASSERT(seen[row] == expected);
      RC_ASSERT(std::ranges::count(step.lists[kRowsWithMedia], row) == (expected.empty() ? 0 : 1));
    }
  }

  void end(RequestId id) {
    if (!std::exchange(jobs_[id].ended, true)) scheduler_.remove(id);
  }

  // A state is a digest too, in every slot of its blocks. A step's sequences run at once, so none may read
  // what another writes.
  void run_states(const ScheduledStep& scheduled) {
    const Step& step = scheduled.step;
    std::set<BlockId> written;
    std::set<BlockId> only_read;
    for (size_t index = 0; index < step.states.size(); ++index) {
      const StateUse& use = step.states[index];
      Job& job = jobs_[scheduled.requests[index]];
      const Range rows = step.sequences[index].rows;
      const int first = step.rows[rows.begin].position - use.replayed;
      const int end = first + use.replayed + rows.size();
      const auto content = [&](int tokens, int part) {
        return tokens == 0 ? 0 : digest(job, tokens - 1) + step.rows[rows.begin].is_long + 100 + 2L * part;
      };
      RC_ASSERT(use.source != StateUse::kZeros || end == rows.size());
      for (int row = 0; row < use.replayed; ++row) RC_ASSERT(job.logged.at(row) == digest(job, first + row));
      for (int part = 0; part < config_.caches.state_blocks; ++part) {
        if (use.source != StateUse::kZeros) {
          const BlockId block = step.blocks[use.source + part];
          RC_ASSERT(std::ranges::count(slots_of(block), content(first, part)) == kBlockSize);
          if (use.source != use.own().table) only_read.insert(block);
        }
        for (const auto [taken, table] : std::span(use.saves, use.save_count)) {
          RC_ASSERT(written.insert(step.blocks[table + part]).second);
          std::ranges::fill(slots_of(step.blocks[table + part]), content(first + taken, part));
        }
      }
      RC_ASSERT(std::ranges::is_sorted(std::span(use.saves, use.save_count), {}, &StateUse::Save::rows));
      job.logged.clear();
      for (int position = first + use.own().rows; position < end; ++position)
        job.logged.push_back(digest(job, position));
      RC_ASSERT(job.ended || std::ssize(job.logged) <= job.unverified + 1);
    }
    for (const BlockId block : only_read) RC_ASSERT(!written.contains(block));
    snapshot_hits_ += only_read.empty() ? 0 : 1;
  }

  std::span<uint64_t> slots_of(BlockId block) {
    return std::span(cache_).subspan(size_t{kBlockSize} * block, kBlockSize);
  }

  void run(const ScheduledStep& scheduled) {
    const Step& step = scheduled.step;
    const std::vector<CacheGroup>& groups = config_.caches.groups;
    const auto slot = [&](int sequence, int group, int position) -> uint64_t& {
      const BlockId block = step.block(sequence, group, position / kBlockSize);
      RC_ASSERT(groups[group].window > 0 || scheduler_.pool().is_held(block));
      return cache_.at(block * kBlockSize + position % kBlockSize);
    };
    if (step.fill.page != kNone)
      pages_.at(step.fill.page) = slots_.at(static_cast<size_t>(step.fill.slot) * kSlotRows) / kSlotRows;
    if (!pages_.empty()) check_masks(scheduled);
    for (const StepRow& row : step.rows) {
      const Job& job = jobs_[scheduled.requests[row.sequence]];
      check_input(job, row);
      for (int group = 0; group < std::ssize(groups); ++group)
        slot(row.sequence, group, row.position) = digest(job, row.position) + row.is_long + 2 * group;
    }
    run_states(scheduled);
    for (int sequence = 0; sequence < std::ssize(step.sequences); ++sequence) {
      const Job& job = jobs_[scheduled.requests[sequence]];
      const StepRow& last = step.rows[step.sequences[sequence].rows.end - 1];
      RC_ASSERT(job.ended || (last.is_long == 1) == (std::ssize(job.tokens) > config_.short_rope_length));
      RC_ASSERT(last.span_end <= last.position + 1);
      const int first = step.rows[step.sequences[sequence].rows.begin].position;
      for (int group = 0; group < std::ssize(groups); ++group) {
        for (int position = groups[group].first_block(first, kBlockSize) * kBlockSize;
             position <= last.position; ++position) {
          RC_ASSERT(slot(sequence, group, position) == digest(job, position) + last.is_long + 2 * group);
        }
      }
    }
  }

  SchedulerConfig config_;
  Scheduler scheduler_;
  std::vector<uint64_t> cache_;
  std::vector<int> slots_;
  std::vector<int> pages_;
  std::vector<EncoderJob> orders_;
  std::set<BlockId> abandoned_;
  bool waits_for_encoder_ = false;
  int accepted_drafts_ = 0;
  int snapshot_hits_ = 0;
  std::vector<Job> jobs_;
  std::deque<ScheduledStep> outstanding_;
};

TEST(Scheduler, NothingIsMisreadLeakedOrStarved) {
  uint64_t preemptions = 0;
  int accepted_drafts = 0;
  int snapshot_hits = 0;
  check_property(2500, [&] {
    const bool chunked = pick(0, 4) > 0;
    const int slots = pick(0, 2) == 0 ? 0 : pick(1, 4);
    const int budget = chunked ? pick(1, pick(0, 1) == 0 ? 8 : 50) : pick(kMaxLength, 90);
    const int pages = slots == 0 || pick(0, 1) == 0 ? 0 : pick(1, 4);
    MediaCacheConfig media{slots, kSlotRows, pages, slots > 0 && pages == 0 && pick(0, 2) == 0};
    if (slots > 0 && pages == 0 && !media.is_seen_whole && pick(0, 2) > 0) {
      media.block_rows = pick(1, 3);
      media.blocks = ceil_div(kSlotRows, media.block_rows) + pick(0, 4);
    }
    CacheConfig caches{kBlockSize, pick(0, 12), {}, pick(0, 3) > 0, media};
    for (int left = pick(1, 3); left > 0; --left) {
      const CacheGroup& group = caches.groups.emplace_back(CacheGroup{pick(0, 1) * pick(1, 14), pick(1, 8)});
      caches.blocks += group.most_blocks(kMaxLength, budget + caches.media.overrun(), kBlockSize);
    }
    caches.state_blocks = pick(0, 1) * pick(1, 3);
    caches.blocks += pick(2, 12) * caches.state_blocks;
    Simulation simulation({.token_budget = budget,
                           .max_sequences = pick(1, 8),
                           .caches = caches,
                           .chunked_prefill = chunked,
                           .stages = pick(1, 3),
                           .positions_per_token = pick(0, 2) * 8,
                           .short_rope_length = pick(0, 2) == 0 ? pick(1, kMaxLength) : kMaxLength});
    for (int events = pick(1, 120); events > 0; --events) {
      const int event = pick(0, 29);
      if (event < 3) {
        simulation.add();
      } else if (event < 4) {
        simulation.cancel();
      } else if (event < 12) {
        simulation.schedule();
      } else if (event < 16) {
        simulation.encode();
      } else if (event < 20) {
        simulation.draft();
      } else if (event < 21) {
        simulation.delay();
      } else if (event < 22) {
        simulation.end_delays();
      } else {
        simulation.complete();
      }
    }
    simulation.drain();
    preemptions += simulation.preemptions();
    accepted_drafts += simulation.accepted_drafts();
    snapshot_hits += simulation.snapshot_hits();
  });
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(accepted_drafts, 1000);
  EXPECT_GT(snapshot_hits, 500);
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
        pool.release(held.extract(holder).value(), pick(0, 1) == 0);
      } else if (found && pick(0, 3) > 0) {
        pool.retain(*held.insert(*found));
      } else if (pool.free_count() > 0) {
        std::set<BlockId> taken(held.begin(), held.end());
        for (const auto& [block, its_content] : contents) taken.insert(block);
        const BlockId block = pool.allocate();
        RC_ASSERT(block >= 0 && block < capacity && !held.contains(block));
        RC_ASSERT(contents.erase(block) == 0 || std::ssize(taken) == capacity);
        pool.publish(*held.insert(block), hash(content));
        std::erase_if(contents,
                      [&](const auto& entry) { return has_content(entry) && !held.contains(entry.first); });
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

TEST(BlockPool, TellsApartHashesThatDifferOnlyAtTheEnd) {
  const auto hash = [](uint8_t last) {
    BlockHash bytes = root_hash("the same start");
    bytes.back() = last;
    return bytes;
  };
  BlockPool pool(2);
  const BlockId first = pool.allocate();
  const BlockId second = pool.allocate();
  pool.publish(first, hash(1));
  EXPECT_FALSE(pool.find(hash(2)));
  pool.publish(second, hash(2));
  EXPECT_EQ(pool.find(hash(1)), first);
  EXPECT_EQ(pool.find(hash(2)), second);
  pool.withdraw(second);
  EXPECT_EQ(pool.find(hash(1)), first);
  EXPECT_FALSE(pool.find(hash(2)));
}

Scheduler roomy_scheduler(int token_budget, int max_sequences = 8) {
  return Scheduler({token_budget, max_sequences, {kBlockSize, 100}});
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

TEST(Scheduler, AStreamOfSmallImagesDoesNotStarveALargeOne) {
  Scheduler scheduler({.token_budget = 50,
                       .max_sequences = 64,
                       .caches = {.block_size = kBlockSize, .blocks = 400, .media = {8, 2}}});
  const auto add = [&](RequestId id, int rows) {
    scheduler.add({.id = id,
                   .tokens = std::vector<TokenId>(rows + 1, 1),
                   .pieces = {{.digest = digest_of({bytes_of(id)}), .positions = {0, rows}}}});
  };
  constexpr RequestId kLarge = 1;
  add(0, 2);
  add(kLarge, 16);
  // The encoder is a step behind, so a small image always holds a block unless the large one is let in.
  std::vector<EncoderJob> jobs;
  for (RequestId id = 2; id < 12; ++id) {
    add(id, 2);
    step_once(scheduler);
    for (const EncoderJob& job : std::exchange(jobs, scheduler.take_orders().jobs))
      scheduler.answer(job.blocks[0], true);
  }
  EXPECT_GT(scheduler.sequence(kLarge).scheduled, 16);
  EXPECT_GT(scheduler.sequence(kLarge + 1).scheduled, 2);
}

TEST(Scheduler, RequestsThatWaitForOneImageEncodeAndComputeItOnce) {
  Scheduler scheduler({.token_budget = 9,
                       .max_sequences = 8,
                       .caches = {.block_size = kBlockSize, .blocks = 100, .media = {4, 30}}});
  for (RequestId id = 0; id < 4; ++id) {
    scheduler.add({.id = id, .tokens = std::vector<TokenId>(33, 1), .pieces = {{.positions = {0, 30}}}});
  }
  const ScheduledStep idle = scheduler.schedule();
  EXPECT_TRUE(idle.step.empty() && idle.waits_for_encoder);
  const EncoderOrders orders = scheduler.take_orders();
  ASSERT_EQ(orders.jobs.size(), 1);
  scheduler.answer(orders.jobs.front().blocks[0], true);
  int prefix_rows = 0;
  for (int i = 0; i < 10; ++i) {
    for (const StepRow& row : step_once(scheduler).step.rows) prefix_rows += row.position < 32 ? 1 : 0;
  }
  EXPECT_EQ(prefix_rows, 32);
  EXPECT_EQ(scheduler.sequence(3).cached_tokens, 32);
  EXPECT_TRUE(scheduler.take_orders().jobs.empty());
}

TEST(Scheduler, AWindowGivesItsBlocksBackAndStillHits) {
  constexpr int kLength = 400;
  const std::vector<CacheGroup> groups{{}, {8, kBlockSize}, {8, kBlockSize}};
  // Keeping every block would take 300.
  Scheduler scheduler({16, 8, {kBlockSize, 125, groups}});
  std::vector<TokenId> prompt(kLength);
  std::iota(prompt.begin(), prompt.end(), 0);
  scheduler.add({.id = 0, .tokens = prompt});
  while (scheduler.sequence(0).known() < kLength + 2) step_once(scheduler);
  EXPECT_EQ(scheduler.pool().capacity() - scheduler.pool().free_count(), (kLength / kBlockSize + 1) + 2 * 3);
  scheduler.remove(0);

  prompt.push_back(7);
  scheduler.add({.id = 1, .tokens = prompt});
  EXPECT_EQ(step_once(scheduler).step.rows.size(), 1);
  EXPECT_EQ(scheduler.sequence(1).cached_tokens, kLength);
  EXPECT_EQ(scheduler.preemptions(), 0);
}

TEST(Scheduler, WhatAWindowLeavesBehindEvictsNoPrefix) {
  const CacheGroup window{8, kBlockSize};
  // Each long prompt passes 400 blocks through its windows, and keeps about 140.
  Scheduler scheduler({16, 8, {kBlockSize, 420, {{}, window, window, window, window}}});
  RequestId id = 0;
  const auto hit_of = [&](TokenId start, int start_length, TokenId rest, int rest_length) {
    std::vector<TokenId> prompt(start_length, start);
    prompt.insert(prompt.end(), rest_length, rest);
    scheduler.add({.id = ++id, .tokens = prompt});
    while (scheduler.sequence(id).known() == std::ssize(prompt)) step_once(scheduler);
    const int hit = scheduler.sequence(id).cached_tokens;
    scheduler.remove(id);
    return hit;
  };
  hit_of(1, 100, 1, 0);
  hit_of(2, 400, 2, 0);
  EXPECT_EQ(hit_of(1, 100, 3, 20), 100);

  hit_of(4, 60, 5, 400);
  hit_of(4, 60, 6, 400);
  for (TokenId rest = 7; rest < 10; ++rest) EXPECT_EQ(hit_of(4, 60, rest, 400), 60);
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
  Scheduler scheduler({64, 8, {kBlockSize, 100}, true, 3});
  for (RequestId id = 0; id < 6; ++id) scheduler.add({.id = id, .tokens = {1}});
  step_once(scheduler);
  for (RequestId first = 0; first < 6; first += 2) {
    EXPECT_EQ(scheduler.schedule().requests, (std::vector<RequestId>{first, first + 1}));
  }
}

TEST(Scheduler, APromptFillsThePipelineBesideARunningStream) {
  Scheduler scheduler({8, 8, {kBlockSize, 100}, true, 3});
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
