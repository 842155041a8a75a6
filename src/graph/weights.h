#pragma once

#include <vector>

#include <string>
#include <string_view>
#include "base/range.h"
#include "checkpoint/weight_source.h"

namespace tenon {

// Output channels are packed, and split among ranks, in panels of this many.
constexpr int kPanel = 16;

// A gated weight's panel holds this many gate channels, then the matching up channels.
constexpr int kGateGroup = kPanel / 2;

using WeightId = int;

// Some output channels of a checkpoint's tensor, or zeros if the tensor has no name.
struct WeightSlice {
  StoredTensor tensor;
  Range channels;
  bool transposed = false;  // stored [inputs, outputs]
  // Channel c is the tensor's row c * step + phase, for tensors that interleave two layers.
  int step = 1;
  int phase = 0;
};

// What a rank holds of one or more tensors, as channels x inputs. A vector has one input.
struct Weight {
  enum class Kind : uint8_t {
    kMatrix,  // packed, in its format or the model's dtype
    kVector,  // fp32
  };

  // What a matrix is for, which decides how it may be quantized.
  enum class Role : uint8_t {
    kProjection,
    kVocabulary,  // a table of tokens, or the head
    kTable,       // any other table
    kRouter,
    kGate,  // a few channels that scale many others, or a layer after pooling
  };

  Kind kind = Kind::kMatrix;
  Role role = Role::kProjection;
  int inputs = 1;
  std::vector<WeightSlice> slices;  // one after another, unless `gated`
  bool gated = false;               // two slices, gate and up, alternating in groups of kGateGroup
  // The slices describe one expert. It holds this many, one after another, each in whole panels.
  int experts = 1;
  // A vector holds scale * (what is stored + offset).
  float offset = 0;
  float scale = 1;
  bool in_encoder = false;
  bool in_draft_head = false;  // and not shared with the model

  // The planner assigns the format, and adds the vectors that it needs.
  WeightFormat format;
  WeightId order = -1;           // of a reordered matrix's inputs
  WeightId channel_scales = -1;  // by which each channel's sum is multiplied

  // Gated weights count the zeros that fill their last panel.
  int channels() const {
    if (gated) return 2 * round_up(slices.front().channels.size(), kGateGroup);
    int total = 0;
    for (const WeightSlice& slice : slices) total += slice.channels.size();
    return total;
  }
  int padded_channels() const { return round_up(channels(), kPanel); }
  int stored_channels() const { return experts * padded_channels(); }

  Weight of_expert(int expert) const {
    Weight one = *this;
    one.experts = 1;
    for (WeightSlice& slice : one.slices) slice.tensor.name = name_for_expert(slice.tensor.name, expert);
    return one;
  }
};

}  // namespace tenon
