#include "graph/description.h"

#include <variant>

namespace tenon {
namespace {

using Exchange = OpDescription::Exchange;

struct Describer {
  const Program& program;

  int64_t cost_of(WeightId id, TensorId out) const {
    const Rows rows = program.tensors[out].rows;
    if (rows == Rows::kFeatures) return 0;
    return int64_t{program.rows_per_token(rows)} * program.weights[id].channels() *
           program.weights[id].inputs;
  }

  OpDescription operator()(const op::Embed& op) const {
    if (op.entries.size() == 1) return {"Embed", {op.out}};
    return {
        .name = "Embed", .tensors = {op.out}, .exchange = Exchange::kRows, .given = op.out, .taken = op.out};
  }
  OpDescription operator()(const op::Add& op) const { return {"Add", {op.left, op.right, op.out}}; }
  OpDescription operator()(const op::AddFeatures& op) const { return {"AddFeatures", {op.in, op.out}}; }
  OpDescription operator()(const op::Elementwise& op) const {
    return {"Elementwise", {op.in, op.factor, op.out}};
  }
  OpDescription operator()(const op::PoolRows& op) const { return {"PoolRows", {op.in, op.out}}; }
  OpDescription operator()(const op::Pick& op) const {
    OpDescription description{"Pick", {op.out}};
    for (const op::Pick::Part& part : op.parts) description.tensors.push_back(part.in);
    return description;
  }
  OpDescription operator()(const op::LoadInputs& op) const { return {"LoadInputs", {op.out}}; }
  OpDescription operator()(const op::LoadFeatures& op) const { return {"LoadFeatures", {op.out}}; }
  OpDescription operator()(const op::Norm& op) const { return {"Norm", {op.in, op.residual, op.out}}; }
  OpDescription operator()(const op::Linear& op) const {
    return {"Linear", {op.in, op.residual, op.out}, cost_of(op.weight, op.out)};
  }
  OpDescription operator()(const op::Route& op) const {
    const auto [places, shares, starts, sources] = op.routes;
    return {"Route", {op.logits, places, shares, starts, sources}};
  }
  OpDescription operator()(const op::ExpertLinear& op) const {
    return {"ExpertLinear",
            {op.in, op.routes.places, op.routes.starts, op.routes.sources, op.out},
            cost_of(op.weight, op.out)};
  }
  OpDescription operator()(const op::MixExperts& op) const {
    return {"MixExperts", {op.in, op.routes.places, op.routes.shares, op.residual, op.out}};
  }
  OpDescription operator()(const op::RopeAngles& op) const {
    return {.name = "RopeAngles", .tensors = {op.out}, .constants = std::as_bytes(std::span(op.frequencies))};
  }
  OpDescription operator()(const op::CacheWrite& op) const { return {"CacheWrite", {op.qkv, op.angles}}; }
  OpDescription operator()(const op::Attention& op) const {
    const int64_t cost = int64_t{2} * op.query_heads * program.caches[op.cache].head_size;
    return {.name = "Attention", .tensors = {op.qkv, op.out}, .position_cost = op.window == 0 ? cost : 0};
  }
  OpDescription operator()(const op::DeltaRule& op) const {
    const StateShape& shape = program.states[op.state];
    return {"DeltaRule",
            {op.in, op.gates, op.out},
            int64_t{4} * shape.value_heads * shape.key_size * shape.value_size};
  }
  OpDescription operator()(const op::Gather& op) const {
    return {.name = "Gather",
            .tensors = {op.in, op.out},
            .exchange = Exchange::kColumns,
            .given = op.in,
            .taken = op.out};
  }
  OpDescription operator()(const op::SelectLogitRows& op) const {
    return {"SelectLogitRows", {op.in, op.out}};
  }
  OpDescription operator()(const op::PoolTokens& op) const { return {"PoolTokens", {op.in, op.out}}; }
  OpDescription operator()(const op::AdjustLogits& op) const {
    return {.name = "AdjustLogits", .tensors = {op.logits}, .constants = std::as_bytes(std::span(op.banned))};
  }
  OpDescription operator()(const op::SpreadLogits& op) const { return {"SpreadLogits", {op.in, op.out}}; }
  OpDescription operator()(const op::RecallHidden& op) const { return {"RecallHidden", {op.in, op.out}}; }
  OpDescription operator()(const op::KeepHidden& op) const { return {"KeepHidden", {op.in}}; }
  OpDescription operator()(const op::Send& op) const {
    return {.name = "Send", .tensors = {op.in}, .exchange = Exchange::kSend, .given = op.in};
  }
  OpDescription operator()(const op::Receive& op) const {
    return {.name = "Receive", .tensors = {op.out}, .exchange = Exchange::kReceive, .taken = op.out};
  }
};

}  // namespace

OpDescription describe(const Program& program, const Op& op) {
  OpDescription description = std::visit(Describer{program}, op);
  std::erase(description.tensors, kNone);
  return description;
}

}  // namespace tenon
