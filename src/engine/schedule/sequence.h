#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <array>
#include "engine/request.h"
#include "engine/schedule/block_hash.h"
#include "graph/step.h"

namespace tenon {

// One piece of a sequence's images or clips.
struct PieceUse {
  Digest digest{};  // names the encoder's output
  int item = 0;     // in the request
  int piece = 0;    // in the item
  // The positions that the output's rows stand in, or with cross-attention those that attend to it.
  Range positions;
  int keys = 0;  // with cross-attention, how many of its rows they see

  // Under M-RoPE its rows are a grid, whose first has the rotary positions `origin`.
  int columns = 0;
  std::array<int, kRopeAxes> origin{};
  int shift_after = 0;  // the StepRow::rope_shift of the text that follows

  BlockId slot = kNone;      // the first of its blocks in the encoder cache, while it is needed
  BlockId page = kNone;      // in the cross cache, while the sequence runs
  bool fills_again = false;  // whether its sequence's first step must fill the page, even if another has
};

// A sequence's blocks in one cache group, from its block `first` on.
struct BlockTable {
  int first = 0;
  std::vector<BlockId> blocks;

  int end() const { return first + static_cast<int>(blocks.size()); }
  BlockId operator[](int index) const { return blocks[index - first]; }
};

// One request as the scheduler sees it: ids and counts.
struct Sequence {
  using Order = std::pair<int64_t, RequestId>;

  RequestId id = 0;  // in order of arrival
  int64_t priority = 0;
  std::vector<TokenId> tokens;  // known so far: the prompt, then the output, which may end in a sampled_token
  // The positions whose logits are still wanted to score the prompt. They cannot come from the cache.
  Range unscored;
  BlockHash root{};
  std::vector<PieceUse> pieces;  // in the order of the prompt
  Siblings siblings;

  std::optional<Digest> adapter;

  int slot = kNone;        // its adapter's, while it runs
  int scheduled = 0;       // tokens in the cache, or in a step that is under way
  int unverified = 0;      // how many of its last tokens the model has yet to confirm
  int in_draft_cache = 0;  // tokens in a draft model's cache, which has the first group's blocks
  int steps_outstanding = 0;
  bool has_run = false;
  bool removed = false;
  bool is_held = false;  // whether it must not yet sample
  bool is_paused = false;
  bool may_resample = false;  // whether the row that samples its next token may have to be computed again
  bool skips_cache = false;   // whether all of its positions must be computed
  bool is_long = false;       // see StepRow
  int passed = 0;             // how often smaller work has started while it was next
  int prompt_tokens = 0;
  int shared_tokens = 0;  // how many an earlier sequence began with, even if a window has lost them
  bool was_preempted = false;
  int cached_tokens = 0;           // before that
  std::vector<BlockTable> tables;  // by cache group
  std::vector<BlockHash> hashes;   // of its full blocks, as far as they have been needed

  int known() const { return static_cast<int>(tokens.size()); }
  int certain() const { return known() - unverified; }
  RequestId request() const { return id - siblings.before; }
  // Lower goes first, and is preempted last.
  Order order() const { return {priority, id}; }
};

// Names one of a sequence's full blocks.
const BlockHash& hash_of(Sequence& sequence, int block, int block_size);

// Makes some of a sequence's positions the next rows of a step.
void append_rows(const Sequence& sequence, Range positions, Step& step);

// Gives the step's last sequence the blocks of `table` before `end`, and returns the entry for its
// block_tables.
int append_table(const BlockTable& table, int end, Step& step);

}  // namespace tenon
