#include "plan/weight_formats.h"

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
  return {.kind = Weight::Kind::kVector, .slices = {{{name, {matrix.inputs}}, {0, matrix.inputs}}}};
}

}  // namespace

void assign_formats(const Model& model, Quantization quantization, Program& program) {
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    auto* linear = std::get_if<op::Linear>(&program.ops[index]);
    const auto* embed = std::get_if<op::Embed>(&program.ops[index]);
    if (linear == nullptr && (embed == nullptr || embed->key != op::Embed::Key::kToken)) continue;
    Weight& weight = program.weights[linear != nullptr ? linear->weight : embed->table];
    if (model.stored_format) {
      weight.format = stored_format(model, weight);
    } else if (index >= program.body_begin) {
      const bool is_vocabulary = embed != nullptr || index >= program.head_begin;
      weight.format = format_made_at_load(quantization, is_vocabulary, weight.inputs);
    }
    if (!weight.format.reordered) continue;
    if (linear == nullptr) {
      throw ModelError("config.json gives the embedding {} an activation order, which a table cannot have",
                       weight.slices.front().tensor.name);
    }
    linear->order = static_cast<WeightId>(program.weights.size());
    program.weights.push_back(order_of(weight));
  }
}

}  // namespace tenon
