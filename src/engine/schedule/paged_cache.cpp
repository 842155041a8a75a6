#include "engine/schedule/paged_cache.h"

#include <algorithm>

namespace tenon {

// The groups share the pool's index, so each names its blocks a little differently.
BlockHash PagedCache::name_of(Sequence& sequence, int block) const {
  BlockHash name = hash_of(sequence, block, block_size_);
  name.front() ^= static_cast<BlockHash::value_type>(index_);
  return name;
}

// Those that the query after the hit sees, and the sequence has not computed.
Range PagedCache::blocks_of_hit(const Sequence& sequence, int hit) const {
  return {std::max(sequence.scheduled / block_size_, group_.first_block(hit, block_size_)),
          hit / block_size_};
}

int PagedCache::end_for(int first, int tokens) const {
  return first + std::min(ceil_div(tokens, block_size_) - first, most_blocks_);
}

// A missing block rules out every longer hit up to the limit, since their windows all hold it.
int PagedCache::longest_hit(Sequence& sequence, int limit) const {
  for (int hit = limit;;) {
    const Range needed = blocks_of_hit(sequence, hit);
    int block = needed.begin;
    while (block < needed.end && find(sequence, block)) ++block;
    hit = block * block_size_;
    if (group_.window == 0 && block > needed.begin)
      sequence.shared_tokens = std::max(sequence.shared_tokens, hit);
    if (block == needed.end || needed.begin == sequence.scheduled / block_size_) return hit;
  }
}

bool PagedCache::has_room(Sequence& sequence, int hit, int& free_blocks) const {
  const Range found = blocks_of_hit(sequence, hit);
  for (int block = found.begin; block < found.end; ++block)
    free_blocks -= pool_.is_held(*find(sequence, block)) ? 0 : 1;
  const int unfilled = sequence.tables[index_].end() - sequence.scheduled / block_size_;
  free_blocks += unfilled - (end_for(group_.first_block(hit, block_size_), sequence.known()) - found.end);
  return true;
}

void PagedCache::take_hit(Sequence& sequence, int hit) {
  BlockTable& table = sequence.tables[index_];
  const Range found = blocks_of_hit(sequence, hit);
  drop_from(table, sequence.scheduled / block_size_);
  drop_before(sequence, group_.first_block(hit, block_size_));
  for (int block = found.begin; block < found.end; ++block)
    pool_.retain(table.blocks.emplace_back(*find(sequence, block)));
}

// A step that is still under way may read these blocks. Whoever takes them writes in a later step, and every
// rank runs its steps in order. The last certain token may yet be computed again.
void PagedCache::advance(Sequence& sequence) {
  drop_before(sequence,
              group_.first_block(std::min(sequence.scheduled, sequence.certain() - 1), block_size_));
}

int PagedCache::blocks_lacking(const Sequence& sequence, int tokens) const {
  const BlockTable& table = sequence.tables[index_];
  return std::max(0, end_for(table.first, tokens) - table.end());
}

void PagedCache::grow(Sequence& sequence, int tokens) {
  for (int left = blocks_lacking(sequence, tokens); left > 0; --left)
    sequence.tables[index_].blocks.push_back(pool_.allocate());
}

void PagedCache::attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) {
  Step& step = scheduled.step;
  step.sequences.back().block_tables[index_] =
      append_table(sequence.tables[index_], ceil_div(positions.end, block_size_), step);
}

// Each layer writes all of a step's keys and values before it reads any, so a block can be shared from the
// step that fills it. That is how requests that arrive together compute their common prefix once.
void PagedCache::publish(Sequence& sequence, Range positions) {
  const BlockTable& table = sequence.tables[index_];
  for (int block = std::max(table.first, positions.begin / block_size_); block < positions.end / block_size_;
       ++block) {
    pool_.publish(table[block], name_of(sequence, block));
  }
}

void PagedCache::roll_back(Sequence& sequence) {
  drop_from(sequence.tables[index_], ceil_div(sequence.known(), block_size_));
}

void PagedCache::release(Sequence& sequence) {
  drop_from(sequence.tables[index_], 0);
  sequence.tables[index_].first = 0;
}

// A long prompt leaves behind many times what it keeps, which would evict every other prefix. Another
// sequence is likely to branch off only where this one did, or at its prompt's end, less a template's tail.
bool PagedCache::is_wanted_again(const Sequence& sequence, int block) const {
  constexpr int kTemplateTail = 32;
  const auto is_in_window_at = [&](int position) {
    return block >= group_.first_block(position - kTemplateTail, block_size_) &&
           block < position / block_size_;
  };
  return !knows_forks_ || is_in_window_at(sequence.shared_tokens) || is_in_window_at(sequence.prompt_tokens);
}

void PagedCache::drop_before(Sequence& sequence, int first) {
  BlockTable& table = sequence.tables[index_];
  if (first <= table.first) return;
  const int end = std::min(first, table.end());
  for (int block = table.first; block < end; ++block)
    pool_.release(table[block], is_wanted_again(sequence, block));
  table.blocks.erase(table.blocks.begin(), table.blocks.begin() + (end - table.first));
  table.first = first;
}

// Last block first: the end of a sequence is the least likely to be wanted again.
void PagedCache::drop_from(BlockTable& table, int end) {
  for (; !table.blocks.empty() && table.end() > end; table.blocks.pop_back())
    pool_.release(table.blocks.back());
}

}  // namespace tenon
