#pragma once

#include <array>
#include <cstdint>
#include "plan/options.h"

namespace tenon {

struct SpeculationStats {
  uint64_t drafts = 0;  // runs of draft tokens that the model has checked
  uint64_t draft_tokens = 0;
  uint64_t accepted_tokens = 0;
  std::array<uint64_t, SpeculationOptions::kMostTokens> accepted_at{};  // by place in the run
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int blocks_used = 0;  // held by requests; blocks kept only for the prefix cache count as free
  int blocks_total = 0;
  uint64_t steps = 0;
  uint64_t preemptions = 0;
  uint64_t computed_tokens = 0;
  uint64_t encoded_pieces = 0;
  int media_held = 0;  // places in the encoder cache and the cross-attention cache that requests hold
  SpeculationStats speculation;
  uint64_t adapter_fills = 0;  // how often an adapter has been put in a slot

  // Adds the counts that only grow, which go on from one runner to the next.
  void add_totals(const EngineStats& other);
  // Adds those of another replica.
  void add(const EngineStats& other);
};

}  // namespace tenon
