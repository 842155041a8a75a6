#include "backend/host/tail.h"

#include <algorithm>
#include <numeric>
#include "base/error.h"
#include "graph/description.h"

namespace tenon::host {
namespace {

bool keeps_rows_apart(const Program& program, const Op& op) {
  const auto lists_its_rows = [&](TensorId tensor) {
    return program.tensors[tensor].rows == Rows::kWithMedia;
  };
  if (std::ranges::any_of(describe(program, op).tensors, lists_its_rows)) return false;
  if (const auto* attention = std::get_if<op::Attention>(&op))
    return program.caches[attention->cache].kind == CacheKind::kSelf;
  // In a layer that reads another's cache, it only rotates the queries.
  if (const auto* write = std::get_if<op::CacheWrite>(&op)) return write->kv_heads == 0;
  if (const auto* pick = std::get_if<op::Pick>(&op)) return pick->list == kNone;
  return std::visit(
      []<typename Kind>(const Kind& /*op*/) {
        return OneOf<Kind, op::Norm, op::Linear, op::Add, op::Elementwise, op::Route, op::ExpertLinear,
                     op::MixExperts, op::Gather, op::SelectLogitRows, op::AdjustLogits>;
      },
      op);
}

// The first of the ops, up to the head's last, that all keep rows apart.
int earliest_begin(const Program& program) {
  int begin = program.draft_begin;
  while (begin > program.body_begin && keeps_rows_apart(program, program.ops[begin - 1])) --begin;
  return begin;
}

bool is_exchange(const Program& program, int op) {
  return describe(program, program.ops[op]).is_collective();
}

int exchanges_before(const Program& program, int end) {
  int count = 0;
  for (int op = program.body_begin; op < end; ++op) count += is_exchange(program, op) ? 1 : 0;
  return count;
}

std::vector<TensorId> tensors_across(const Program& program, int begin) {
  std::vector<bool> is_earlier(program.tensors.size());
  std::vector<TensorId> across;
  for (int op = program.body_begin; op < program.draft_begin; ++op) {
    for (const TensorId tensor : describe(program, program.ops[op]).tensors) {
      if (op >= begin && is_earlier[tensor]) across.push_back(tensor);
      is_earlier[tensor] = op < begin;
    }
  }
  return across;
}

}  // namespace

std::vector<Tail> find_tails(std::span<const Program* const> stage) {
  std::vector<Tail> tails(stage.size());
  int exchanges = 0;
  for (const Program* program : stage) {
    const int begin = earliest_begin(*program);
    if (begin > program->head_begin || program->head_begin == program->draft_begin) return tails;
    exchanges = std::max(exchanges, exchanges_before(*program, begin));
  }
  for (size_t rank = 0; rank < stage.size(); ++rank) {
    const Program& program = *stage[rank];
    int begin = earliest_begin(program);
    for (int passed = exchanges_before(program, begin); passed < exchanges; ++begin)
      passed += is_exchange(program, begin) ? 1 : 0;
    tails[rank] = {begin, tensors_across(program, begin)};
    for (const TensorId input : tails[rank].inputs)
      TENON_ASSERT(program.tensors[input].rows == Rows::kTokens);
  }
  return tails;
}

void keep_logit_rows(const Step& step, Step& narrowed) {
  narrowed.blocks = step.blocks;
  narrowed.sequences = step.sequences;
  const auto kept_before = [&](int row) {
    return static_cast<int>(std::ranges::lower_bound(step.logit_rows, row) - step.logit_rows.begin());
  };
  for (StepSequence& sequence : narrowed.sequences)
    sequence.rows = {kept_before(sequence.rows.begin), kept_before(sequence.rows.end)};
  narrowed.rows.clear();
  for (const int row : step.logit_rows) narrowed.rows.push_back(step.rows[row]);
  narrowed.logit_rows.resize(step.logit_rows.size());
  std::iota(narrowed.logit_rows.begin(), narrowed.logit_rows.end(), 0);
}

}  // namespace tenon::host
