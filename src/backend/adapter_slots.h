#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>
#include "backend/layout.h"
#include "checkpoint/adapter_weights.h"
#include "graph/program.h"

namespace tenon {

// Adapters are no part of a program. They attach to the products and tables that it has recorded, so every
// model has them. A slot has room for an adapter of the greatest rank on all of those, and an adapter fills
// only as much as it has.

// The layers that each op computes, in the order of AdapterParts. Those of encoders, experts and draft heads
// cannot be adapted.
std::vector<AdaptableLayer> adaptable_layers(const Program& program, int op);
// Those of all of a program's ops, which are added to `layers` unless they are there.
void add_adaptable_layers(const Program& program, std::map<std::string, AdaptableLayer>& layers);

// Sets the ops' parts and the size of a slot, if the bounds have any slots.
void lay_out_adapters(const Program& program, RankLayout& layout);

// Whole panels of a slot's matrix, as channels x inputs in the model's dtype.
struct SlotMatrix {
  size_t offset = 0;
  int channels = 0;
  int inputs = 0;
  std::span<const std::byte> rows;
};

// Gives `store` a rank's slices of an adapter, and returns what the slot begins with. Rows are filled with
// zeros to a multiple of `input_group`, which divides kRankGroup.
std::vector<AdapterEntry> fill_slot(const Program& program, const RankLayout& layout,
                                    const AdapterWeights& weights, int input_group,
                                    const std::function<void(const SlotMatrix&)>& store);

}  // namespace tenon
