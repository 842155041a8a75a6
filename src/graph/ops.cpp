#include "graph/ops.h"

namespace tenon {
namespace {

using Tensors = std::vector<TensorId>;

Tensors operands(const op::Embed& op) { return {op.out}; }
Tensors operands(const op::Add& op) { return {op.left, op.right, op.out}; }
Tensors operands(const op::Pick& op) {
  Tensors tensors{op.out};
  for (const op::Pick::Part& part : op.parts) tensors.push_back(part.in);
  return tensors;
}
Tensors operands(const op::LoadInputs& op) { return {op.out}; }
Tensors operands(const op::LoadFeatures& op) { return {op.out}; }
Tensors operands(const op::Norm& op) { return {op.in, op.out}; }
Tensors operands(const op::Linear& op) { return {op.in, op.residual, op.out}; }
Tensors operands(const op::RopeAngles& op) { return {op.out}; }
Tensors operands(const op::CacheWrite& op) { return {op.qkv, op.angles}; }
Tensors operands(const op::Attention& op) { return {op.qkv, op.out}; }
Tensors operands(const op::Gather& op) { return {op.in, op.out}; }
Tensors operands(const op::SelectLogitRows& op) { return {op.in, op.out}; }
Tensors operands(const op::AdjustLogits& op) { return {op.logits}; }
Tensors operands(const op::Send& op) { return {op.in}; }
Tensors operands(const op::Receive& op) { return {op.out}; }

}  // namespace

std::string_view name_of(const Op& op) {
  constexpr std::array kNames{
      "Embed",      "Add",       "Pick",   "LoadInputs",      "LoadFeatures", "Norm", "Linear", "RopeAngles",
      "CacheWrite", "Attention", "Gather", "SelectLogitRows", "AdjustLogits", "Send", "Receive"};
  static_assert(kNames.size() == std::variant_size_v<Op>);
  return kNames[op.index()];
}

std::vector<TensorId> tensors_of(const Op& op) {
  Tensors tensors = std::visit([](const auto& specific) { return operands(specific); }, op);
  std::erase(tensors, kNone);
  return tensors;
}

}  // namespace tenon
