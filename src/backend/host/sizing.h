#pragma once

#include <cstddef>

#include "backend/layout.h"

// How much room things take on the CPU, whatever its instruction set.
namespace tenon::host {

constexpr size_t kAlignment = 64;

// Kernels keep a few heads on the stack.
constexpr int kMaxHeadSize = 512;
// Throws ModelError for a larger one.
void check_head_size(int head_size);

// What one segment gives one query head: a header with its maximum and sum, then its weighted values.
constexpr int kPartialHeader = 16;
constexpr int partial_floats(int head_size) { return kPartialHeader + round_up(head_size, kPanel); }

// Floats from one row of a tensor to the next.
size_t row_stride(int width);

DType stored_type(const Weight& weight, const Bounds& bounds);
// See backend/bf16_products.h. Such a product takes this many rows at a time, which bounds its scratch.
constexpr bool rounds_inputs(const WeightFormat& format, DType type) {
  return format.code == WeightFormat::Code::kPlain && type == DType::kBF16;
}
constexpr int kMostRoundedRows = 512;

// Inputs in bf16 come in whole pairs.
inline size_t channel_bytes(const WeightFormat& format, DType type, int inputs) {
  if (format.is_quantized()) return format.channel_bytes(inputs);
  return size_of(type) * round_up(inputs, rounds_inputs(format, type) ? 2 : 1);
}

size_t weight_bytes(const Weight& weight, const Bounds& bounds);
size_t scratch_bytes(const Program& program, const Op& op, const Bounds& bounds);
// Of an op that adapters can change: AdapterOperands::deltas, and then its rounded inputs if it has no room
// for them itself.

size_t adapter_scratch_bytes(const Program& program, const Op& op, const Bounds& bounds);

PageGeometry page_geometry(const CacheShape& shape, const Bounds& bounds);

// The most that a channel takes on its way in.
size_t staged_channel_bytes(const Weight& weight);

// For each thread that loads weights: half for what it reads, and half for what it packs from.
size_t staging_bytes(const Program& program);

// For each thread that samples: two rows as wide as the logits.
size_t sampler_bytes(int vocab_size);

}  // namespace tenon::host
