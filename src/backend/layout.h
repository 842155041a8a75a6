#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "backend/adapter_rules.h"
#include "backend/state_layout.h"
#include "base/dtype.h"
#include "base/error.h"
#include "graph/program.h"

namespace tenon {

// The blocks of the encoder cache that hold one piece's output, in the order of its rows.
using FeatureBlocks = std::span<const BlockId>;

// The limits and types for which memory is laid out.
struct Bounds {
  int tokens = 0;      // in a step
  int logit_rows = 0;  // in a chunk
  int max_length = 0;  // of a sequence
  int block_size = 0;
  DType weight_type = DType::kF32;
  DType cache_type = DType::kF32;
  DType activation_type = DType::kF32;  // see Element
  int sequences = 0;                    // in a step
  int items = 0;                        // of media, in a prompt

  EncoderRows encoder;    // of the largest piece
  int encoder_batch = 1;  // how many of those one pass has room for
  int pass_pieces = 1;    // how many it takes at most, if they are smaller
  int feature_width = 0;
  int feature_blocks = 0;  // of the encoder cache
  int feature_block_rows = 0;

  bool fp8_inputs = false;  // whether a GPU multiplies FP8 weights by inputs that it rounds to FP8

  int experts_per_token = 0;
  std::vector<CacheGroup> cache_groups{CacheGroup{}};
  // A step that enters a text or an image that cannot be cut takes all of it, and so may overrun its budget.
  int overrun = 0;
  int state_blocks = 0;  // of the pool, for one sequence's recurrent state
  int logged_rows = 0;   // see StateUse

  // With a draft head: how many of each running sequence's latest hidden states are kept.
  int recent_hidden = 0;
  bool pools = false;  // whether its steps give pooled rows in place of logits

  int adapter_slots = 0;
  int adapter_rank = 0;  // the greatest, in whole kRankGroups

  int token_budget() const { return tokens - overrun; }
  int most_blocks(const CacheGroup& group) const { return group.most_blocks(max_length, tokens, block_size); }
  // A sequence's own state, and the snapshot from which it starts.
  int least_state_blocks() const { return 2 * state_blocks; }
  // Of the pool, for a sequence of the greatest length.
  int sequence_blocks() const {
    int blocks = least_state_blocks();
    for (const CacheGroup& group : cache_groups) blocks += most_blocks(group);
    return blocks;
  }

  // Whether a layer's keys and values last only until its attention has run.
  bool is_in_arena(const CacheShape& shape) const {
    return shape.kind == CacheKind::kEncoder ||
           (shape.kind == CacheKind::kSelf && cache_groups[shape.group].transient);
  }
  // Of a transient group, in one step.
  int step_blocks() const { return tokens / block_size + sequences; }

  int rows(Rows kind) const {
    switch (kind) {
      case Rows::kLogits:
        return logit_rows;
      case Rows::kRouted:
        return tokens * experts_per_token;
      case Rows::kOne:
        return 1;
      case Rows::kInputs:
        return encoder_batch * encoder.inputs;
      case Rows::kHidden:
        return encoder_batch * encoder.hidden;
      case Rows::kFeatures:
        return encoder_batch * encoder.features;
      default:
        return tokens;
    }
  }
  // An index has the size of a float.
  DType type_of(const TensorShape& shape) const {
    return shape.element == Element::kActivation ? activation_type : DType::kF32;
  }
  // Encoder outputs are fp32 on every device, so that where they were made or kept changes no bit.
  size_t feature_bytes(size_t rows) const { return sizeof(float) * rows * feature_width; }
  size_t output_bytes() const { return feature_bytes(encoder.features); }

  // Calls `use` for each run of an output's `rows` that lie together in the encoder cache, with the first's
  // place.
  template <typename Use>
  void for_feature_runs(FeatureBlocks blocks, int rows, const Use& use) const {
    TENON_ASSERT(rows <= std::ssize(blocks) * feature_block_rows &&
                 std::ranges::max(blocks) < feature_blocks);
    for (Range run; run.end * feature_block_rows < rows;) {
      run = {run.end, run.end + 1};
      while (run.end < std::ssize(blocks) && blocks[run.end] == blocks[run.end - 1] + 1) ++run.end;
      use((run * feature_block_rows) & Range{0, rows}, blocks[run.begin] * feature_block_rows);
    }
  }
};

// One layer's part of a cache block, on one rank. On the CPU, each head has a run of tiles of kPanel
// positions (see CacheView). A tile is its keys and then its values, both as panels, so that attention is two
// products: keys are [dimension][position], and values are [panel of dimensions][position][dimension]. With
// an 8-bit type, the keys' scales and then the values' follow, in fp32.
struct PageGeometry {
  CacheShape shape;
  DType type = DType::kF32;
  int block_size = 0;
  bool is_paired = false;  // on a CPU, in bf16: a key's dimensions come in whole pairs

  int padded_head_size() const { return round_up(shape.head_size, kPanel); }
  size_t key_bytes() const {
    return size_of(type) * kPanel * static_cast<size_t>(round_up(shape.head_size, is_paired ? 2 : 1));
  }
  size_t scales_offset() const { return key_bytes() + size_of(type) * kPanel * padded_head_size(); }
  size_t tile_bytes() const { return scales_offset() + (is_scaled(type) ? 2 * sizeof(float) * kPanel : 0); }
  size_t head_bytes() const { return tile_bytes() * (block_size / kPanel); }
  size_t bytes() const { return head_bytes() * shape.heads; }
};

// Where everything of one rank's program lies in its one allocation: weights, the arena, the encoder cache
// and the cache. The planner makes it, and nothing in it ever moves.
struct RankLayout {
  struct TensorPlace {
    size_t offset = 0;  // in the arena
    size_t stride = 0;  // elements from one row to the next
    DType type = DType::kF32;
  };
  struct CachePlace {
    size_t offset = 0;  // in the cache; an encoder's is in the arena
    PageGeometry page;
    int blocks = 1;
    // If several groups or states share the pool, a block holds all of a group's layers, and this is its
    // size. Otherwise it is 0, and a layer's blocks lie together.
    size_t shared_block_bytes = 0;
  };

  struct AdaptedOp {
    AdapterParts parts;  // none if no adapter can change the op
    size_t scratch = 0;  // in the arena, after the op's own
  };

  Bounds bounds;
  std::vector<size_t> weights;  // offsets
  std::vector<TensorPlace> tensors;
  std::vector<size_t> scratch;  // for each op, its offset in the arena
  std::vector<CachePlace> caches;
  std::vector<StateView> states;  // without their pool, which is the start of the cache
  size_t block_bytes = 0;         // of a block of the pool
  size_t page_bytes = 0;          // of a page of the cross cache

  // The sampler's scratch lies in the arena too: this many threads' worth, live beside the logits.
  size_t sampler_offset = 0;
  int sampler_threads = 0;
  // While weights are loaded the arena is their staging: this many bytes for each of this many threads.
  size_t staging_bytes = 0;
  int staging_threads = 0;
  // A GPU has no staging in its arena. It has the tables that describe a step, what the sampler gives, and
  // the counters by which blocks of threads learn that they are the last to finish.
  size_t tables_offset = 0;
  size_t tables_bytes = 0;
  size_t sampled_offset = 0;
  size_t counters_offset = 0;
  size_t counters_bytes = 0;

  size_t weights_bytes = 0;
  size_t arena_bytes = 0;
  size_t live_bytes = 0;  // the most of the arena that is in use at once
  size_t encoder_cache_bytes = 0;
  size_t cache_bytes = 0;

  // A draft head's store of hidden states comes last: a row for each block of the pool, which counts as
  // cache, and then the recent ones.
  size_t hidden_offset = 0;  // in the cache
  size_t hidden_row_bytes = 0;
  size_t recent_hidden_bytes = 0;

  // The adapters' slots come after all of that.
  std::vector<AdaptedOp> adapted;  // for each op, if there are slots
  size_t slot_bytes = 0;

  bool adapts(int op) const { return !adapted.empty() && adapted[op].parts.count > 0; }
  size_t adapter_bytes() const { return slot_bytes * bounds.adapter_slots; }
  size_t slot_offset(int slot) const { return total_bytes() - adapter_bytes() + slot_bytes * slot; }

  // From the start of the arena.
  size_t cache_offset() const { return arena_bytes + encoder_cache_bytes; }
  size_t offset_of(const CachePlace& place) const {
    return (bounds.is_in_arena(place.page.shape) ? 0 : cache_offset()) + place.offset;
  }

  StateView state(StateId id, std::byte* arena) const {
    StateView view = states[id];
    view.pool = reinterpret_cast<float*>(arena + cache_offset());
    return view;
  }

  size_t total_bytes() const {
    return weights_bytes + cache_offset() + cache_bytes + recent_hidden_bytes + adapter_bytes();
  }
};

}  // namespace tenon
