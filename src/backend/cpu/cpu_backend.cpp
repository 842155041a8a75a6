#include "backend/cpu/cpu_backend.h"

#include <cstring>
#include <numeric>
#include "backend/cpu/panels.h"
#include "backend/cpu/quantized_panels.h"

namespace tenon {

namespace {

// Gives a token's inputs to each of its routed rows. It is quantized or rounded only once.
void spread_token(const cpu::Kernels& kernels, const ExpertOperands& operands, int token) {
  const LinearOperands& all = operands.first;
  const std::span<const int> places = operands.routes.places_of(token);
  if (all.weight.rounds_inputs()) {
    const LinearOperands one = operands.of_row(0, places.front());
    kernels.round_inputs(one, {0, 1});
    for (const int place : places.subspan(1))
      std::memcpy(all.rounded.row(place), one.rounded.data,
                  kernels.rounded_bytes * round_up(all.in.width, 2));
    return;
  }
  if (!all.weight.format.has_integer_products()) {
    for (const int place : places) std::ranges::copy(operands.tokens[token], all.in.row(place));
    return;
  }
  const LinearOperands one = operands.of_row(0, places.front());
  kernels.quantize_inputs(one, {0, 1});
  for (const int place : places.subspan(1))
    std::copy(one.blocks_of(0), one.blocks_of(1), all.blocks_of(place));
}

}  // namespace

void CpuBackend::pack(MatrixView matrix, Range channels, const std::byte* rows) {
  if (matrix.format.is_quantized()) {
    cpu::pack_quantized_panels(matrix, channels, quantized_rows(matrix, rows));
  } else {
    cpu::pack_panels(matrix, channels, rows);
  }
}

void CpuBackend::unpack(MatrixView matrix, int channel, float* out) {
  (matrix.format.is_quantized() ? cpu::unpack_quantized_channel : cpu::unpack_channel)(matrix, channel, out);
}

template <typename Function>
void CpuBackend::for_row_ranges(int rows, int least_rows, const Function& function) {
  const int tasks = std::clamp(rows / least_rows, 1, 2 * pool_.size());
  pool_.run(tasks, [&](int task, int /*thread*/) { function(share_of(rows, tasks, task)); });
}

void CpuBackend::share_rows(int rows, int least_rows, const std::function<void(Range rows)>& work) {
  for_row_ranges(rows, least_rows, work);
}

void CpuBackend::norm(const NormOperands& operands) {
  for_row_ranges(operands.out.rows, 8, [&](Range rows) { kernels_.norm(operands, rows); });
}

// Neighbouring positions share the cache lines of their keys, so threads divide a few rows by head.
void CpuBackend::write_cache(const CacheWriteOperands& operands) {
  const int rows = operands.qkv.rows;
  const int heads = operands.cache.page.shape.heads;
  const int row_parts = std::clamp(rows / (2 * kPanel), 1, 2 * pool_.size());
  const int head_parts = rows < 4 ? 1 : std::min(heads, ceil_div(pool_.size(), row_parts));
  // Two positions may share a word of the values, so no part begins between them.
  const auto border = [&](int row) {
    return row > 0 && row < rows ? row + operands.position_of(row) % 2 : row;
  };
  pool_.run(row_parts * head_parts, [&](int task, int /*thread*/) {
    const Range even = share_of(rows, row_parts, task / head_parts);
    kernels_.write_cache(operands, {border(even.begin), border(even.end)},
                         share_of(heads, head_parts, task % head_parts));
  });
}

void CpuBackend::elementwise(const ElementwiseOperands& operands) {
  for_row_ranges(operands.out.rows, 8, [&](Range rows) { kernels_.elementwise(operands, rows); });
}

void CpuBackend::scale_logits(RowsView logits, float scale, float soft_cap) {
  pool_.run(logits.rows,
            [&](int row, int /*thread*/) { kernels_.scale_logits(logits[row], scale, soft_cap); });
}

void CpuBackend::prepare_inputs(const LinearOperands& operands) {
  if (operands.weight.rounds_inputs()) {
    for_row_ranges(operands.out.rows, 16, [&](Range rows) { kernels_.round_inputs(operands, rows); });
  } else if (operands.weight.format.has_integer_products()) {
    for_row_ranges(operands.out.rows, 4, [&](Range rows) { kernels_.quantize_inputs(operands, rows); });
  }
}

// Rows that share an adapter read it together, wherever they are in the step.
void CpuBackend::prepare_with_adapters(const LinearOperands& operands) {
  const int* slots = operands.adapters.slots;
  by_slot_.resize(operands.out.rows);
  std::iota(by_slot_.begin(), by_slot_.end(), 0);
  std::ranges::sort(by_slot_, {}, [slots](int row) { return std::pair(slots[row], row); });
  slot_tiles_.clear();
  for (int i = 0; i < operands.out.rows; ++i) {
    if (i == 0 || slot_tiles_.back().size() == cpu::kTileRows || slots[by_slot_[i]] != slots[by_slot_[i - 1]])
      slot_tiles_.push_back({i, i});
    ++slot_tiles_.back().end;
  }
  pool_.run(static_cast<int>(slot_tiles_.size()), [&](int task, int /*thread*/) {
    const std::span rows = std::span(by_slot_).subspan(slot_tiles_[task].begin, slot_tiles_[task].size());
    for (const int row : rows) {
      if (host::rounds_inputs({}, operands.adapters.type)) kernels_.round_inputs(operands, {row, row + 1});
      if (operands.weight.format.has_integer_products()) kernels_.quantize_inputs(operands, {row, row + 1});
    }
    kernels_.adapt(operands, rows);
  });
}

void CpuBackend::linear(const LinearOperands& operands) {
  const bool is_adapted = operands.adapters.slots != nullptr;
  const int parts =
      is_adapted || operands.weight.rounds_inputs() ? ceil_div(operands.out.rows, host::kMostRoundedRows) : 1;
  for (int part = 0; part < parts; ++part) {
    LinearOperands some = operands.slice(share_of(operands.out.rows, parts, part));
    some.rounded = operands.rounded;
    if (is_adapted) {
      prepare_with_adapters(some);
    } else {
      prepare_inputs(some);
    }
    const cpu::ProductTasks tasks(kernels_, some, pool_.size());
    pool_.run(tasks.size(), [&](int task, int /*thread*/) { tasks.run(task); });
  }
}

void CpuBackend::choose_experts(const host::RouteOperands& operands) {
  for_row_ranges(operands.logits.rows, 8, [&](Range tokens) { host::choose_experts(operands, tokens); });
}

// Leaves each expert's inputs side by side, as the dense kernels take them.
void CpuBackend::group_inputs(const ExpertOperands& operands) {
  const auto& [first, routes, tokens] = operands;
  if (first.order != nullptr && first.weight.format.has_integer_products()) {
    pool_.run(routes.experts, [&](int expert, int /*thread*/) {
      const Range rows = operands.routes.rows_of(expert);
      for (int row = rows.begin; row < rows.end; ++row)
        kernels_.quantize_inputs(operands.of_row(expert, row), {0, 1});
    });
  } else if (tokens.data == nullptr) {
    prepare_inputs(first);
  } else {
    for_row_ranges(tokens.rows, 4, [&](Range some) {
      for (int token = some.begin; token < some.end; ++token) spread_token(kernels_, operands, token);
    });
  }
}

void CpuBackend::expert_linear(const ExpertOperands& operands) {
  group_inputs(operands);
  products_.clear();
  task_ends_.assign(1, 0);
  for (int expert = 0; expert < operands.routes.experts; ++expert) {
    const Range rows = operands.routes.rows_of(expert);
    if (rows.empty()) continue;
    task_ends_.push_back(task_ends_.back() +
                         products_.emplace_back(kernels_, operands.of(expert, rows), 1).size());
  }
  pool_.run(task_ends_.back(), [&](int task, int /*thread*/) {
    const auto before = std::ranges::upper_bound(task_ends_, task) - 1;
    products_[before - task_ends_.begin()].run(task - *before);
  });
}

void CpuBackend::mix_experts(const MixOperands& operands) {
  for_row_ranges(operands.out.rows, 2, [&](Range rows) { kernels_.mix_experts(operands, rows); });
}

void CpuBackend::delta_rule(const DeltaRuleOperands& operands) {
  const int heads = operands.state.geometry.shape.key_heads;
  pool_.run(static_cast<int>(operands.step->sequences.size()) * heads,
            [&](int task, int /*thread*/) { kernels_.delta_rule(operands, task / heads, task % heads); });
}

void CpuBackend::attend(const AttentionOperands& operands) {
  attention_.plan(operands, pool_.size());
  pool_.run(attention_.size(), [&](int task, int /*thread*/) { attention_.run(kernels_, operands, task); });
}

}  // namespace tenon
