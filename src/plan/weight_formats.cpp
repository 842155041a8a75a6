#include "plan/weight_formats.h"

#include <algorithm>
#include <iterator>
#include "base/error.h"

namespace tenon {
namespace {

using Code = WeightFormat::Code;

constexpr WeightFormat kOwnInt8{.code = Code::kInt8, .bounded = true};
constexpr WeightFormat kOwnInt4{.code = Code::kInt4};

// Every token passes through the vocabulary's matrices with nothing to average their errors out, so they keep
// at least 8 bits.
WeightFormat format_made_at_load(Quantization quantization, bool is_vocabulary, int inputs) {
  if (quantization == Quantization::kInt4) return is_vocabulary ? kOwnInt8 : kOwnInt4;
  if (quantization == Quantization::kInt8) return kOwnInt8;
  if (quantization != Quantization::kFp8 || is_vocabulary) return {};
  return {.code = Code::kFp8, .group = round_up(inputs, kQuantBlock), .scale_type = DType::kF32};
}

WeightFormat stored_format(const Model& model, const Weight& weight) {
  const StoredTensor& first = weight.slices.front().tensor;
  const WeightFormat format = model.stored_format(first, weight.inputs);
  for (const WeightSlice& slice : weight.slices) {
    if (model.stored_format(slice.tensor, weight.inputs) == format) continue;
    throw ModelError("config.json quantizes {} and {} differently, and Tenon computes them as one product",
                     first.name, slice.tensor.name);
  }
  return format;
}

Weight order_of(const Weight& matrix) {
  const std::string name = matrix.slices.front().tensor.name + std::string(kOrderSuffix);
  return {.kind = Weight::Kind::kVector,
          .slices = {{{name, {matrix.inputs}}, {0, matrix.inputs}}},
          .experts = matrix.experts};
}

Weight channel_scales_of(const Weight& matrix) {
  Weight scales{.kind = Weight::Kind::kVector,
                .slices = matrix.slices,
                .gated = matrix.gated,
                .experts = matrix.experts};
  for (WeightSlice& slice : scales.slices) {
    slice.tensor = {slice.tensor.name + std::string(kChannelScalesSuffix),
                    {slice.transposed ? slice.tensor.shape.back() : slice.tensor.shape.front()}};
    slice.transposed = false;
  }
  return scales;
}

bool may_be_stored_quantized(const Model& model, const Weight& weight) {
  const std::string& name = weight.slices.front().tensor.name;
  return model.stored_format && !(model.draft_head && name.starts_with(model.draft_head->unquantized_prefix));
}

WeightFormat format_of(const Model& model, Quantization quantization, const Weight& weight) {
  // A small error in a router sends a token to other experts. Whether gates are quantized, configurations
  // often do not say, so those that are get decoded as they load.
  if (weight.kind != Weight::Kind::kMatrix || weight.role == Weight::Role::kTable ||
      weight.role == Weight::Role::kRouter || weight.role == Weight::Role::kGate)
    return {};
  if (may_be_stored_quantized(model, weight)) {
    // Many checkpoints leave their draft head out when they are quantized.
    const WeightFormat stored = stored_format(model, weight.of_expert(0));
    if (stored.is_quantized() || !weight.in_draft_head) return stored;
  }
  return weight.in_encoder
             ? WeightFormat{}
             : format_made_at_load(quantization, weight.role == Weight::Role::kVocabulary, weight.inputs);
}

}  // namespace

bool is_stored_quantized(const Model& model, const Weight& weight) {
  return weight.format.is_quantized() && may_be_stored_quantized(model, weight) &&
         (!weight.in_draft_head || stored_format(model, weight).is_quantized());
}

void assign_formats(const Model& model, const Arrangement& arrangement, Program& program) {
  std::vector<Weight> vectors;
  const auto add = [&](Weight vector) {
    vectors.push_back(std::move(vector));
    return static_cast<WeightId>(program.weights.size() + vectors.size()) - 1;
  };
  for (Weight& weight : program.weights) {
    weight.in_draft_head =
        model.draft_head && weight.slices.front().tensor.name.starts_with(model.draft_head->prefix);
    weight.format = format_of(
        model, weight.in_draft_head ? arrangement.draft_quantization : arrangement.quantization, weight);
    if (weight.format.reordered) weight.order = add(order_of(weight));
    if (weight.format.code == Code::kNvFp4) weight.channel_scales = add(channel_scales_of(weight));
  }
  std::ranges::move(vectors, std::back_inserter(program.weights));

  for (const Op& op : program.ops) {
    const auto* embed = std::get_if<op::Embed>(&op);
    if (embed == nullptr) continue;
    const Weight& table = program.weights[embed->table];
    if (table.order == kNone && table.channel_scales == kNone) continue;
    throw ModelError("config.json gives the embedding {} {}, which a table cannot have",
                     table.slices.front().tensor.name,
                     table.order != kNone ? "an activation order" : "the format NVFP4");
  }
}

}  // namespace tenon
