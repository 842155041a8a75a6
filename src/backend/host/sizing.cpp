#include "backend/host/sizing.h"

#include "backend/numeric.h"
#include "backend/quantized.h"
#include "base/bytes.h"
#include "base/error.h"

namespace tenon::host {
namespace {

// One sequence's attention is spread over threads only when sequences are too few to keep them busy.
constexpr size_t kSpreadSequences = 4;

}  // namespace

void check_head_size(int head_size) {
  if (head_size > kMaxHeadSize) {
    throw ModelError("this model's heads have size {}, and at most {} is supported", head_size, kMaxHeadSize);
  }
}

size_t row_stride(int width) {
  const auto stride = static_cast<size_t>(round_up(width, kPanel));
  // Rows a multiple of 2 KiB apart would compete for the same sets of the first-level cache.
  return stride > 0 && stride % 512 == 0 ? stride + kPanel : stride;
}

DType stored_type(const Weight& weight, const Bounds& bounds) {
  return weight.kind == Weight::Kind::kMatrix ? bounds.weight_type : DType::kF32;
}

size_t weight_bytes(const Weight& weight, const Bounds& bounds) {
  const size_t channel = weight.format.is_quantized() ? weight.format.channel_bytes(weight.inputs)
                                                      : size_of(stored_type(weight, bounds)) * weight.inputs;
  return round_up(channel * weight.padded_channels(), kAlignment);
}

size_t scratch_bytes(const Program& program, const Op& op, const Bounds& bounds) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    if (!program.weights[linear->weight].format.is_integer()) return 0;
    const auto [rows, width] = program.tensors[linear->in];
    return sizeof(numeric::InputBlock) * bounds.rows(rows) * ceil_div(width, kQuantBlock);
  }
  const auto* attention = std::get_if<op::Attention>(&op);
  if (attention == nullptr) return 0;
  const auto [group, heads, head_size] = program.caches[attention->cache];
  check_head_size(head_size);
  if (group == CacheGroup::kEncoder) return 0;
  const int keys = group == CacheGroup::kCross ? bounds.encoder.features : bounds.max_length;
  const auto segments = static_cast<size_t>(ceil_div(keys, numeric::kSegment));
  return kSpreadSequences * attention->query_heads * segments * partial_floats(head_size) * sizeof(float);
}

PageGeometry page_geometry(const CacheShape& shape, const Bounds& bounds) {
  // Pages are whole segments, so that a piece's sums do not depend on what is seen before it.
  if (shape.group == CacheGroup::kCross) {
    return {shape, bounds.cache_type, round_up(bounds.encoder.features, numeric::kSegment)};
  }
  if (shape.group == CacheGroup::kEncoder) {
    return {shape, bounds.activation_type, round_up(bounds.encoder.hidden, numeric::kSegment)};
  }
  return {shape, bounds.cache_type, bounds.block_size};
}

size_t staged_channel_bytes(const Weight& weight) {
  const size_t floats = sizeof(float) * weight.inputs;
  return weight.format.is_quantized()
             ? std::max(floats, QuantizedRows{weight.format, weight.inputs}.row_bytes())
             : floats;
}

size_t staging_bytes(const Program& program) {
  size_t panel = sizeof(float) * kPanel;  // even for a stage without weights
  size_t whole = 0;
  for (const Weight& weight : program.weights) {
    const size_t channel = staged_channel_bytes(weight);
    panel = std::max(panel, channel * kPanel);
    whole = std::max(whole, channel * weight.padded_channels());
  }
  // Large enough to read in few calls, and small enough to be packed from the cache.
  return 2 * std::max(panel, std::min<size_t>(whole, kMiB));
}

size_t sampler_bytes(int vocab_size) { return 2 * sizeof(float) * round_up(vocab_size, kPanel); }

}  // namespace tenon::host
