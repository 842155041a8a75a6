#pragma once

#include <span>
#include "backend/layout.h"
#include "plan/options.h"

namespace tenon {

// Places a rank's weights and arena. The cache is left empty, since its size depends on what these leave.
RankLayout lay_out_rank(const Program& program, const Bounds& bounds, Device device, int threads);

// For Bounds::state_blocks, from all the ranks' programs.
int state_blocks(std::span<const Program> programs, const Bounds& bounds);

// A draft model's groups all use one block table, so its layers must not share the bytes of a block.
void keep_layers_apart(RankLayout& layout);

size_t weight_bytes(const RankLayout& layout, WeightId id);

// Of the keys and values of all its self-attention layers.
size_t token_bytes(const RankLayout& layout);

void lay_out_cache(int blocks, int pages, RankLayout& layout);

}  // namespace tenon
