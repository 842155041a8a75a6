#include "backend/gpu/fusion.h"

#include "backend/gpu/operands.h"

namespace tenon::gpu {
namespace {

template <typename Specific>
const Specific* op_at(const Program& program, int op) {
  return op >= 0 && op < std::ssize(program.ops) ? std::get_if<Specific>(&program.ops[op]) : nullptr;
}

}  // namespace

bool has_fp8_inputs(const Program& program, int op, const Bounds& bounds) {
  const auto* linear = op_at<op::Linear>(program, op);
  if (linear == nullptr || !bounds.fp8_inputs) return false;
  const Weight& weight = program.weights[linear->weight];
  return weight.format.code == Code::kFp8 && weight.order == kNone &&
         Matrix{.inputs = weight.inputs, .codes = Codes::of(weight.format)}.scales_whole_pairs();
}

bool gets_fp8_from_norm(const Program& program, int op, const Bounds& bounds) {
  const auto* norm = op_at<op::Norm>(program, op - 1);
  return norm != nullptr && has_fp8_inputs(program, op, bounds) &&
         op_at<op::Linear>(program, op)->in == norm->out &&
         program.weights[norm->gain].channels() == program.tensors[norm->in].width;
}

bool can_write_cache(const Program& program, int op) {
  const auto* write = op_at<op::CacheWrite>(program, op - 1);
  const auto* attention = op_at<op::Attention>(program, op);
  return write != nullptr && attention != nullptr && write->kv_heads > 0 && write->qkv == attention->qkv &&
         write->cache == attention->cache && program.caches[write->cache].kind == CacheKind::kSelf;
}

}  // namespace tenon::gpu
