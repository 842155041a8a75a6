#include "engine/schedule/caches.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include "engine/schedule/paged_cache.h"
#include "engine/schedule/state_cache.h"
#include "engine/schedule/whole_texts.h"

namespace tenon {
namespace {

// Far longer than any sequence, and safe to round up.
constexpr int kAnyLength = std::numeric_limits<int>::max() / 2;

}  // namespace

Caches::Caches(const CacheConfig& config, int token_budget) : config_(config), pool_(config.blocks) {
  TENON_ASSERT(!config.whole_texts || !config.prefix_caching);
  const int step_tokens = config.whole_texts ? kAnyLength / 2 : token_budget + config.media.overrun();
  const bool knows_forks = std::ranges::count(config.groups, 0, &CacheGroup::window) > 0;
  for (const CacheGroup& group : config.groups) {
    if (group.transient) continue;
    managers_.push_back(std::make_unique<PagedCache>(
        pool_, managers_.size(), group, config.block_size,
        group.most_blocks(kAnyLength, step_tokens, config.block_size), knows_forks));
  }
  if (config.state_blocks > 0)
    managers_.push_back(
        std::make_unique<StateCache>(pool_, config.state_blocks, config.block_size, config.prefix_caching));
  if (config.whole_texts)
    managers_.push_back(std::make_unique<WholeTexts>(config.groups.front().transient, config.block_size));
  auto slots = std::make_unique<SlotManager>(config.adapter_slots);
  slots_ = slots.get();
  managers_.push_back(std::move(slots));
  auto media = std::make_unique<MediaCache>(config.media);
  media_ = media.get();
  managers_.push_back(std::move(media));
}

void Caches::add(Sequence& sequence) const {
  sequence.tables.resize(config_.groups.size());
  sequence.prompt_tokens = sequence.known();
  slots_->add(sequence);
}

// A window that has a long hit may lack a shorter one, so each is asked again when another shortens it.
int Caches::longest_hit(Sequence& sequence) const {
  const int computed = sequence.scheduled / config_.block_size * config_.block_size;
  if (!config_.prefix_caching || sequence.skips_cache) return computed;
  // The cache has no logits, so the first position that needs them must be computed.
  const int reusable = sequence.unscored.empty() ? sequence.certain() - 1 : sequence.unscored.begin;
  int hit = std::max(computed, reusable / config_.block_size * config_.block_size);
  for (size_t next = 0, agreed = 0; agreed < managers_.size() && hit > computed;
       next = (next + 1) % managers_.size()) {
    const int own = managers_[next]->longest_hit(sequence, hit);
    agreed = std::exchange(hit, own) == own ? agreed + 1 : 1;
  }
  return hit;
}

bool Caches::start_from(Sequence& sequence, int hit) {
  int free_blocks = pool_.free_count();
  const auto has_room = [&](const auto& manager) { return manager->has_room(sequence, hit, free_blocks); };
  if (!std::ranges::all_of(managers_, has_room) || free_blocks < 0) return false;
  for (const auto& manager : managers_) manager->take_hit(sequence, hit);
  sequence.scheduled = hit;
  for (const auto& manager : managers_) manager->grow(sequence, sequence.known());
  return true;
}

bool Caches::grow(Sequence& sequence, int tokens, int spared) {
  int lacking = 0;
  for (const auto& manager : managers_) lacking += manager->blocks_lacking(sequence, tokens);
  if (lacking == 0) return true;
  if (lacking + spared > pool_.free_count()) return false;
  for (const auto& manager : managers_) manager->grow(sequence, tokens);
  return true;
}

bool Caches::lets_start(Sequence& sequence) {
  return std::ranges::all_of(managers_, [&](const auto& manager) { return manager->lets_start(sequence); });
}

std::vector<Sequence*> Caches::recall() {
  std::vector<Sequence*> sequences;
  for (const auto& manager : managers_) manager->recall(sequences);
  return sequences;
}

void Caches::advance(Sequence& sequence) {
  for (const auto& manager : managers_) manager->advance(sequence);
}

int Caches::reach(Sequence& sequence, int wanted, int limit, ScheduledStep& scheduled) {
  for (const auto& manager : managers_) wanted = manager->reach(sequence, wanted, limit, scheduled);
  return wanted;
}

void Caches::attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) {
  for (const auto& manager : managers_) manager->attach(sequence, positions, scheduled);
}

void Caches::publish(Sequence& sequence, Range positions) {
  if (!config_.prefix_caching) return;
  for (const auto& manager : managers_) manager->publish(sequence, positions);
}

void Caches::complete(const ScheduledStep& scheduled) {
  for (const auto& manager : managers_) manager->complete(scheduled);
}

void Caches::roll_back(Sequence& sequence) {
  for (const auto& manager : managers_) manager->roll_back(sequence);
}

// The first group's blocks are of use to the most prefixes, so they are the last to be evicted.
void Caches::release(Sequence& sequence) {
  for (const auto& manager : std::views::reverse(managers_)) manager->release(sequence);
}

}  // namespace tenon
