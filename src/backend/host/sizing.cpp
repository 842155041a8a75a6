#include "backend/host/sizing.h"

#include "backend/numeric.h"
#include "backend/quantized.h"
#include "base/bytes.h"
#include "base/error.h"

namespace tenon::host {
namespace {

// One sequence's attention is spread over threads only when sequences are too few to keep them busy.
constexpr size_t kSpreadSequences = 4;

static_assert(CacheGroup().segment == numeric::kSegment);

struct Scratch {
  const Program& program;
  const Bounds& bounds;

  size_t input_blocks(WeightId id, TensorId out) const {
    const Weight& weight = program.weights[id];
    if (!weight.format.has_integer_products()) return 0;
    return sizeof(numeric::InputBlock) * bounds.rows(program.tensors[out].rows) *
           ceil_div(weight.inputs, kQuantBlock);
  }

  bool rounds(WeightId id) const { return rounds_inputs(program.weights[id].format, bounds.weight_type); }

  size_t operator()(const op::Linear& op) const {
    if (!rounds(op.weight)) return input_blocks(op.weight, op.out);
    const TensorShape in = program.tensors[op.in];
    return sizeof(float) * std::min(kMostRoundedRows, bounds.rows(in.rows)) * row_stride(in.width);
  }

  // Each expert's inputs are brought together.
  size_t operator()(const op::ExpertLinear& op) const {
    const TensorShape in = program.tensors[op.in];
    const size_t blocks = input_blocks(op.weight, op.out);
    return blocks > 0 || (in.rows == Rows::kRouted && !rounds(op.weight))
               ? blocks
               : sizeof(float) * bounds.rows(Rows::kRouted) * row_stride(in.width);
  }

  size_t operator()(const op::Attention& op) const {
    const CacheShape& cache = program.caches[op.cache];
    check_head_size(cache.head_size);
    if (bounds.is_in_arena(cache)) return 0;
    const int keys = cache.kind == CacheKind::kCross ? bounds.encoder.features : bounds.max_length;
    const auto segments = static_cast<size_t>(ceil_div(keys, numeric::kSegment));
    return kSpreadSequences * op.query_heads * segments * partial_floats(cache.head_size) * sizeof(float);
  }

  size_t operator()(const OneOf<op::Embed, op::Add, op::AddFeatures, op::Elementwise, op::PoolRows, op::Pick,
                                op::LoadInputs, op::LoadFeatures, op::Norm, op::Route, op::MixExperts,
                                op::RopeAngles, op::CacheWrite, op::DeltaRule, op::Gather,
                                op::SelectLogitRows, op::PoolTokens, op::AdjustLogits, op::SpreadLogits,
                                op::RecallHidden, op::KeepHidden, op::Send, op::Receive> auto& /*op*/) const {
    return 0;
  }
};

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
  const size_t channel = channel_bytes(weight.format, stored_type(weight, bounds), weight.inputs);
  return round_up(channel * weight.stored_channels(), kAlignment);
}

size_t scratch_bytes(const Program& program, const Op& op, const Bounds& bounds) {
  return std::visit(Scratch{program, bounds}, op);
}

size_t adapter_scratch_bytes(const Program& program, const Op& op, const Bounds& bounds) {
  const auto* linear = std::get_if<op::Linear>(&op);
  if (linear == nullptr) return 2 * sizeof(float) * round_up(bounds.adapter_rank, kPanel);
  const TensorShape in = program.tensors[linear->in];
  const bool rounds_apart =
      rounds_inputs({}, bounds.weight_type) && program.weights[linear->weight].format.is_quantized();
  return sizeof(float) * std::min(kMostRoundedRows, bounds.rows(in.rows)) *
         (row_stride(program.weights[linear->weight].padded_channels()) +
          (rounds_apart ? row_stride(in.width) : 0));
}

PageGeometry page_geometry(const CacheShape& shape, const Bounds& bounds) {
  // Keys that last only for a pass are narrowed just where that makes attention quicker.
  const DType passing_type = bounds.weight_type == DType::kBF16 ? DType::kBF16 : bounds.activation_type;
  PageGeometry page{shape, bounds.is_in_arena(shape) ? passing_type : bounds.cache_type, bounds.block_size};
  page.is_paired = page.type == DType::kBF16;
  // Pages are whole segments, so that a piece's sums do not depend on what is seen before it.
  if (shape.kind == CacheKind::kCross) page.block_size = round_up(bounds.encoder.features, numeric::kSegment);
  if (shape.kind == CacheKind::kEncoder)
    page.block_size = bounds.encoder_batch * round_up(bounds.encoder.hidden, numeric::kSegment);
  return page;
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
