#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {

Scheduler::Scheduler(const SchedulerConfig& config)
    : config_(config),
      pool_(config.blocks[CacheGroup::kSelf]),
      media_({config.feature_slots, config.slot_rows, config.blocks[CacheGroup::kCross]}) {}

void Scheduler::add(Sequence sequence) {
  TENON_ASSERT(sequence.known() > 0 && blocks_for(sequence) <= pool_.capacity());
  const RequestId id = sequence.id;
  Sequence& stored = sequences_.emplace(id, std::move(sequence)).first->second;
  waiting_.emplace(stored.order(), &stored);
}

void Scheduler::remove(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  running_.erase(sequence.order());
  waiting_.erase(sequence.order());
  sequence.removed = true;
  drop_if_idle(sequence);
}

// A block is left for each running sequence, so that no guess is the cause of a preemption in its step.
bool Scheduler::make_room(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  while (std::ssize(sequence.blocks) * config_.block_size <= sequence.known()) {
    if (pool_.free_count() <= running()) return false;
    sequence.blocks.push_back(pool_.allocate());
  }
  return true;
}

void Scheduler::guess(RequestId id, TokenId token) {
  Sequence& sequence = sequences_.at(id);
  sequence.tokens.push_back(token);
  ++sequence.guessed;
  TENON_ASSERT(sequence.steps_outstanding == 0 && sequence.scheduled + 1 == sequence.certain() &&
               std::ssize(sequence.blocks) >= blocks_for(sequence));
}

ScheduledStep Scheduler::schedule() {
  ScheduledStep scheduled;
  const int most = std::min(running(), config_.token_budget);
  const auto reserve = [most](auto&... lists) { (lists.reserve(most), ...); };
  reserve(scheduled.requests, scheduled.logits, scheduled.step.rows, scheduled.step.sequences,
          scheduled.step.logit_rows);
  // When all decode, their tables list the held blocks and at most one new one each; shared blocks repeat.
  scheduled.step.blocks.reserve(pool_.capacity() - pool_.free_count() + most);
  // What a preemption frees may be what a sequence before it was waiting for.
  uint64_t before = 0;
  do {
    before = preemptions_;
    fill(scheduled);
  } while (scheduled.step.empty() && preemptions_ != before);
  // Media is decoded, and with its own ranks encoded, ahead of the step that has room for it.
  if (config_.feature_slots > 0) {
    for (const auto& [order, sequence] : running_) media_.prepare(*sequence);
  }
  return scheduled;
}

void Scheduler::fill(ScheduledStep& scheduled) {
  int budget = config_.token_budget;
  const uint64_t preemptions_before = preemptions_;

  // A prompt's chunks can follow each other down a pipeline, but a sequence's tokens cannot, so each step
  // takes only its share of those that decode.
  const auto decodes = [](const auto& entry) {
    return entry.second->certain() - entry.second->scheduled <= 1;
  };
  auto places =
      config_.stages == 1 ? running() : ceil_div(std::ranges::count_if(running_, decodes), config_.stages);
  for (auto next = running_.begin(); next != running_.end() && budget > 0; ++next) {
    Sequence& sequence = *next->second;
    if (sequence.scheduled == sequence.known() || (decodes(*next) && places <= 0)) continue;
    if (!grow_or_preempt(sequence)) return;
    catch_up(sequence);
    const bool takes_place = decodes(*next);
    const int taken = take(sequence, budget, scheduled);
    if (takes_place && taken > 0) --places;
    budget -= taken;
  }

  // A newcomer would only take back the blocks that were just found to be too few.
  if (preemptions_ != preemptions_before) return;
  while (budget > 0 && !waiting_.empty() && running() < config_.max_sequences) {
    Sequence& sequence = *waiting_.begin()->second;
    if (!admit(sequence, budget)) break;
    running_.emplace(sequence.order(), &sequence);
    waiting_.erase(waiting_.begin());
    budget -= take(sequence, budget, scheduled);
  }
}

// Finds blocks for all of a running sequence's known tokens, preempting from the back of the queue. So the
// first sequence always advances.
bool Scheduler::grow_or_preempt(Sequence& sequence) {
  while (std::ssize(sequence.blocks) < blocks_for(sequence)) {
    if (pool_.free_count() > 0) {
      sequence.blocks.push_back(pool_.allocate());
      continue;
    }
    Sequence& victim = *running_.rbegin()->second;
    if (victim.steps_outstanding > 0) return false;
    keep_guesses(victim, 0);
    release_blocks(victim);
    victim.was_preempted = true;
    running_.erase(victim.order());
    waiting_.emplace(victim.order(), &victim);
    ++preemptions_;
    if (&victim == &sequence) return false;
  }
  return true;
}

// A sequence starts only if all of its known tokens have room, so a prefill is never begun in vain.
bool Scheduler::admit(Sequence& sequence, int budget) {
  std::vector<BlockId> hits = cached_blocks(sequence, 0);
  const int cached = static_cast<int>(hits.size()) * config_.block_size;
  const auto shared = std::ranges::count_if(hits, [&](BlockId block) { return pool_.is_held(block); });
  if (blocks_for(sequence) - shared > pool_.free_count() || !media_.has_pages_for(sequence)) return false;
  if (!config_.chunked_prefill && sequence.known() - cached > budget) return false;

  for (const BlockId block : hits) pool_.retain(block);
  sequence.blocks = std::move(hits);
  while (std::ssize(sequence.blocks) < blocks_for(sequence)) sequence.blocks.push_back(pool_.allocate());
  sequence.scheduled = cached;
  if (!sequence.was_preempted) sequence.cached_tokens = cached;
  media_.take_pages(sequence);
  return true;
}

// Sequences that wait for the same media are all admitted before any has computed a block past it. So each
// looks again, and takes what the first has computed in place of its own empty blocks.
void Scheduler::catch_up(Sequence& sequence) {
  if (sequence.pieces.empty() || sequence.steps_outstanding > 0) return;
  int block = sequence.scheduled / config_.block_size;
  for (const BlockId hit : cached_blocks(sequence, block)) {
    pool_.retain(hit);
    pool_.release(std::exchange(sequence.blocks[block++], hit));
    if (!sequence.was_preempted) sequence.cached_tokens += block * config_.block_size - sequence.scheduled;
    sequence.scheduled = block * config_.block_size;
  }
}

std::vector<BlockId> Scheduler::cached_blocks(Sequence& sequence, int first) {
  std::vector<BlockId> hits;
  if (!config_.prefix_caching) return hits;
  // The cache has no logits, so the first position that needs them must be computed.
  const int reusable = sequence.unscored.empty() ? sequence.certain() - 1 : sequence.unscored.begin;
  for (int block = first; block < reusable / config_.block_size; ++block) {
    const std::optional<BlockId> found = pool_.find(hash_of(sequence, block));
    if (!found) break;
    hits.push_back(*found);
  }
  return hits;
}

const BlockHash& Scheduler::hash_of(Sequence& sequence, int block) const {
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= block) {
    const Range positions = (Range{0, 1} + static_cast<int>(hashes.size())) * config_.block_size;
    hashes.push_back(chain_hash(hashes.empty() ? sequence.root : hashes.back(),
                                std::span(sequence.tokens).subspan(positions.begin, positions.size()),
                                media_.pieces_new_in(sequence, positions)));
  }
  return hashes[block];
}

// Puts as many of a sequence's tokens in the step as the budget and its media allow, and returns their count.
int Scheduler::take(Sequence& sequence, int budget, ScheduledStep& scheduled) {
  Step& step = scheduled.step;
  const Range positions{sequence.scheduled, media_.reach(sequence, sequence.scheduled + budget, scheduled)};
  if (positions.empty()) return 0;
  if (sequence.guessed > 0) keep_guesses(sequence, positions.end - sequence.certain());
  const int row_of_position = static_cast<int>(step.rows.size()) - positions.begin;
  append_rows(sequence, positions, config_.block_size, step);

  for (int position = positions.begin; position < positions.end; ++position) {
    const bool samples = position + 1 >= sequence.certain();
    if (samples || sequence.unscored.contains(position)) {
      step.logit_rows.push_back(row_of_position + position);
      scheduled.logits.push_back({sequence.id, position, samples});
    }
  }
  media_.attach(sequence, positions, scheduled);
  sequence.unscored.begin = std::max(sequence.unscored.begin, positions.end);
  sequence.scheduled = positions.end;
  ++sequence.steps_outstanding;
  scheduled.requests.push_back(sequence.id);
  if (!std::exchange(sequence.has_run, true)) scheduled.newcomers.push_back(sequence.id);

  const bool ends_unknown = is_drawn(sequence.tokens[positions.end - 1]);
  publish(sequence, {positions.begin, positions.end - (ends_unknown ? 1 : sequence.guessed)});
  return positions.size();
}

// Each layer writes all of a step's keys and values before it reads any, so a block can be shared from the
// step that fills it. That is how requests that arrive together compute their common prefix once.
void Scheduler::publish(Sequence& sequence, Range positions) {
  if (!config_.prefix_caching) return;
  for (int block = positions.begin / config_.block_size; block < positions.end / config_.block_size;
       ++block) {
    pool_.publish(sequence.blocks[block], hash_of(sequence, block));
  }
}

void Scheduler::learn(Sequence& sequence, int position, TokenId token) {
  if (position > sequence.scheduled) return;  // it was drawn after a wrong guess
  if (sequence.guessed > 0 && sequence.tokens[position] == token) {
    --sequence.guessed;
  } else {
    keep_guesses(sequence, 0);
    sequence.tokens.resize(position + 1);
    sequence.tokens.back() = token;
  }
  if (sequence.scheduled > position) publish(sequence, {position, position + 1});
}

// Takes back the others. What they left in the cache is past the sequence's end, and is never read.
void Scheduler::keep_guesses(Sequence& sequence, int count) {
  if (sequence.guessed == count) return;
  sequence.tokens.resize(sequence.certain() + count);
  sequence.guessed = count;
  sequence.scheduled = std::min(sequence.scheduled, sequence.known());
  sequence.drafted = std::min(sequence.drafted, sequence.known());
  for (; std::ssize(sequence.blocks) > blocks_for(sequence); sequence.blocks.pop_back()) {
    pool_.release(sequence.blocks.back());
  }
}

void Scheduler::apply(const ScheduledStep& scheduled, std::span<const TokenId> tokens) {
  for (size_t row = 0; row < scheduled.logits.size(); ++row) {
    const auto [id, position, samples] = scheduled.logits[row];
    if (samples) learn(sequences_.at(id), position + 1, tokens[row]);
  }
  media_.complete(scheduled);
  for (const RequestId id : scheduled.requests) {
    Sequence& sequence = sequences_.at(id);
    --sequence.steps_outstanding;
    drop_if_idle(sequence);
  }
}

std::vector<RequestId> Scheduler::answer(BlockId slot, bool filled) {
  media_.answer(slot, filled);
  std::vector<RequestId> stranded;
  if (filled) return stranded;
  for (const auto& [order, sequence] : running_) {
    if (std::ranges::count(sequence->pieces, slot, &PieceUse::slot) > 0) stranded.push_back(sequence->id);
  }
  return stranded;
}

// Last block first: the end of a sequence is the least likely to be wanted again.
void Scheduler::release_blocks(Sequence& sequence) {
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
  media_.release(sequence);
  sequence.scheduled = 0;
  sequence.drafted = 0;
}

void Scheduler::drop_if_idle(Sequence& sequence) {
  if (!sequence.removed || sequence.steps_outstanding > 0) return;
  release_blocks(sequence);
  sequences_.erase(RequestId{sequence.id});
}

}  // namespace tenon
