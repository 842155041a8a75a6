#include "engine/schedule/state_cache.h"

#include <algorithm>
#include <utility>

namespace tenon {

namespace {

// A chat template may end a prompt with tokens that the next turn's prompt leaves out, as Qwen's does
// <think>.
constexpr int kTemplateTail = 12;

int append_blocks(std::span<const BlockId> blocks, Step& step) {
  step.blocks.insert(step.blocks.end(), blocks.begin(), blocks.end());
  return static_cast<int>(step.blocks.size() - blocks.size());
}

}  // namespace

std::vector<BlockId> StateCache::allocate() {
  std::vector<BlockId> blocks(blocks_);
  std::ranges::generate(blocks, [&] { return pool_.allocate(); });
  return blocks;
}

// A block is left for each running sequence, so that a snapshot is not the cause of a preemption.
bool StateCache::can_spare_snapshot() const { return pool_.free_count() >= blocks_ + std::ssize(holdings_); }

void StateCache::give_back(std::span<const BlockId> blocks) {
  for (const BlockId block : blocks) pool_.release(block);
}

void StateCache::keep(Holding& holding, std::span<const BlockId> snapshot) {
  for (const BlockId block : snapshot) pool_.retain(block);
  give_back(std::exchange(holding.kept, {snapshot.begin(), snapshot.end()}));
}

int StateCache::position_in_prompt(const Sequence& sequence) const {
  return std::max(0, sequence.prompt_tokens - kTemplateTail) / block_size_ * block_size_;
}

int StateCache::longest_hit(Sequence& sequence, int limit) const {
  int hit = limit;
  while (hit > sequence.scheduled && snapshots_.find(name_at(sequence, hit)).empty()) hit -= block_size_;
  return hit;
}

bool StateCache::has_room(Sequence& sequence, int hit, int& free_blocks) const {
  // If it were admitted to wait, it would take blocks for all of its prompt, and evict as many.
  if (!holdings_.contains(sequence.id) && should_wait(sequence, hit)) return false;
  free_blocks -= blocks_lacking(sequence, hit);
  if (hit == 0) return true;
  for (const BlockId block : snapshots_.find(name_at(sequence, hit)))
    free_blocks -= pool_.is_held(block) ? 0 : 1;
  return true;
}

void StateCache::take_hit(Sequence& sequence, int hit) {
  Holding& holding = holdings_[sequence.id];
  holding.sequence = &sequence;
  if (hit == 0) return;
  give_back(std::exchange(holding.source, snapshots_.find(name_at(sequence, hit))));
  for (const BlockId block : holding.source) pool_.retain(block);
  const BlockTable& keys = sequence.tables.front();
  if (const int last = hit / block_size_ - 1; last >= keys.first && pool_.holders(keys[last]) > 1)
    keep(holding, holding.source);
  holding.hit = holding.settled = hit;
  if (holding.fork <= hit) drop_promise(holding);
}

int StateCache::blocks_lacking(const Sequence& sequence, int /*tokens*/) const {
  const auto found = holdings_.find(sequence.id);
  return found == holdings_.end() || found->second.own.empty() ? blocks_ : 0;
}

void StateCache::grow(Sequence& sequence, int tokens) {
  if (blocks_lacking(sequence, tokens) > 0) holdings_.at(sequence.id).own = allocate();
}

// Nobody waits for one that may itself be held up: by the waiter's priority, by its own promise, or by an
// encoder's output whose room it holds.
bool StateCache::should_wait(Sequence& sequence, int computed) const {
  const int fork = sequence.shared_tokens;
  const auto running = holdings_.find(sequence.id);
  const bool shares_media = !sequence.pieces.empty() && sequence.pieces.front().positions.begin < fork;
  const bool is_in_the_way = running != holdings_.end() && (running->second.fork > 0 || shares_media);
  const auto is_coming = [&](int position) {
    const auto promise = position > computed ? promised_.find(name_at(sequence, position)) : promised_.end();
    if (promise == promised_.end()) return false;
    return promise->second == nullptr || (!is_in_the_way && promise->second->priority <= sequence.priority);
  };
  // Of a prompt that is the same to its end, the other's snapshot may be a block short.
  return is_coming(fork) || is_coming(fork - block_size_);
}

int StateCache::reach(Sequence& sequence, int wanted, int /*limit*/, ScheduledStep& /*scheduled*/) {
  if (sequence.shared_tokens <= sequence.scheduled) return wanted;
  if (should_wait(sequence, sequence.scheduled)) return sequence.scheduled;
  if (Holding& holding = holdings_.at(sequence.id); sequence.shared_tokens != holding.fork)
    promise_fork(holding);
  return wanted;
}

// The blocks are taken now, before others fill the pool.
void StateCache::promise_fork(Holding& holding) {
  Sequence& sequence = *holding.sequence;
  drop_promise(holding);
  const BlockHash& name = name_at(sequence, sequence.shared_tokens);
  if (!is_new(name) || !can_spare_snapshot()) return;
  holding.fork = sequence.shared_tokens;
  holding.for_fork = allocate();
  promised_.emplace(name, &sequence);
}

void StateCache::drop_promise(Holding& holding) {
  if (holding.fork == 0) return;
  promised_.erase(name_at(*holding.sequence, std::exchange(holding.fork, 0)));
  give_back(std::exchange(holding.for_fork, {}));
}

// Nobody knows where a reply will end, so it is saved at every block. The snapshot before the latest is kept
// too, since the latest may hold the start of a stop string.
void StateCache::save_snapshots(Holding& holding, int settled, Step& step) {
  Sequence& sequence = *holding.sequence;
  StateUse& use = step.states.back();
  const auto is_passed = [&](int position) { return holding.settled < position && position <= settled; };
  const auto save = [&](int position, std::span<const BlockId> blocks) {
    use.saves[use.save_count++] = {position - holding.settled, append_blocks(blocks, step)};
  };
  if (is_passed(holding.fork)) {
    promised_.at(name_at(sequence, holding.fork)) = nullptr;
    // One that is just past its hit is most likely a conversation's own.
    if (holding.fork > holding.hit + block_size_) keep(holding, holding.for_fork);
    save(std::exchange(holding.fork, 0), std::exchange(holding.for_fork, {}));
  }
  const int in_prompt = position_in_prompt(sequence);
  if (is_passed(in_prompt) && is_new(name_at(sequence, in_prompt)) && can_spare_snapshot()) {
    promised_.emplace(name_at(sequence, in_prompt), nullptr);
    save(in_prompt, allocate());
  }
  const int in_reply = settled / block_size_ * block_size_;
  // The next turn may be able to use no other, so it must not grow old while the reply lasts.
  if (is_passed(in_reply) && 0 < in_prompt && in_prompt < holding.settled)
    snapshots_.refresh(name_at(sequence, in_prompt));
  const bool has_caught_up = settled + 1 >= sequence.certain();
  if (is_passed(in_reply) && in_reply >= sequence.prompt_tokens && has_caught_up && can_spare_snapshot()) {
    const auto [older, latest] = std::exchange(holding.in_reply, {holding.in_reply.back(), in_reply});
    if (older > 0) snapshots_.discard(name_at(sequence, older));
    save(in_reply, allocate());
    if (latest > 0) snapshots_.demote(name_at(sequence, latest));
  }
  std::ranges::sort(std::span(use.saves, use.save_count), {}, &StateUse::Save::rows);
}

void StateCache::attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) {
  Step& step = scheduled.step;
  Holding& holding = holdings_.at(sequence.id);
  const int own = append_blocks(holding.own, step);
  // The step holds a snapshot until it is complete, since its other sequences might be given those blocks.
  const int source = !holding.source.empty() ? append_blocks(std::exchange(holding.source, {}), step)
                     : positions.begin == 0  ? StateUse::kZeros
                                             : own;
  StateUse& use = step.states.emplace_back(StateUse{source, positions.begin - holding.settled});
  const int settled = std::min(positions.end, sequence.certain() - (sequence.may_resample ? 1 : 0));
  if (takes_snapshots_) save_snapshots(holding, settled, step);
  use.saves[use.save_count++] = {settled - std::exchange(holding.settled, settled), own};
}

// Only now is a snapshot whole in every layer, and are all of its tokens known.
void StateCache::complete(const ScheduledStep& scheduled) {
  const Step& step = scheduled.step;
  const auto blocks_at = [&](int table) { return std::span(step.blocks).subspan(table, blocks_); };
  for (size_t index = 0; index < step.states.size(); ++index) {
    const StateUse& use = step.states[index];
    if (use.source != StateUse::kZeros && use.source != use.own().table) give_back(blocks_at(use.source));
    const int first = step.rows[step.sequences[index].rows.begin].position - use.replayed;
    for (const auto [rows, table] : std::span(use.saves, use.save_count - 1)) {
      const BlockHash& name = name_at(*holdings_.at(scheduled.requests[index]).sequence, first + rows);
      if (const auto promise = promised_.find(name); promise != promised_.end() && promise->second == nullptr)
        promised_.erase(promise);
      snapshots_.publish(name, blocks_at(table));
      give_back(blocks_at(table));
    }
  }
}

void StateCache::release(Sequence& sequence) {
  const auto found = holdings_.find(sequence.id);
  if (found == holdings_.end()) return;
  drop_promise(found->second);
  give_back(found->second.source);
  give_back(found->second.kept);
  give_back(found->second.own);
  holdings_.erase(found);
}

}  // namespace tenon
