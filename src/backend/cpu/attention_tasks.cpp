#include "backend/cpu/attention_tasks.h"

#include <atomic>

#include "backend/host/sizing.h"
#include "backend/numeric.h"

namespace tenon::cpu {
namespace {

// Enough tasks that the last to finish leaves the other threads idle only briefly.
constexpr int64_t kTasksPerThread = 12;

// Rows whose tasks are cut alike: a sequence's, or a mask's.
struct Run {
  Range rows;
  std::span<const VisiblePage> pages;
  int first_key = 0;
};

template <typename Visit>
void for_each_run(const AttentionOperands& operands, const Visit& visit) {
  const Step& step = *operands.step;
  if (operands.is_causal()) {
    for (const StepSequence& sequence : step.sequences) {
      if (!sequence.rows.empty()) visit(Run{sequence.rows});
    }
  } else {
    for (const AttentionMask& mask : step.masks) {
      if (const Range rows = operands.rows_of(mask); !rows.empty())
        visit(Run{rows, step.pages_of(mask), mask.first_key});
    }
  }
}

Range segments_of(const AttentionOperands& operands, const Run& run) {
  if (!operands.is_causal()) {
    const int before_last = (static_cast<int>(run.pages.size()) - 1) * operands.cache.page.block_size;
    return {run.first_key / numeric::kSegment,
            ceil_div(before_last + run.pages.back().length, numeric::kSegment)};
  }
  const std::vector<StepRow>& rows = operands.step->rows;
  return {operands.visible(rows[run.rows.begin]).begin / numeric::kSegment,
          ceil_div(operands.visible(rows[run.rows.end - 1]).end, numeric::kSegment)};
}

}  // namespace

void AttentionTasks::plan(const AttentionOperands& operands, int threads) {
  tasks_.clear();
  spreads_.clear();
  const CacheShape& shape = operands.cache.page.shape;
  const int group = operands.group();

  // Work is counted in segments for one row and one KV head.
  int64_t work = 0;
  for_each_run(operands, [&](const Run& run) {
    work += int64_t{run.rows.size()} * shape.heads * segments_of(operands, run).size();
  });
  const auto fair_share = static_cast<int>(ceil_div(work, kTasksPerThread * threads));

  std::span<float> scratch = operands.scratch;
  for_each_run(operands, [&](const Run& run) {
    // In a blocksparse layer a group's heads see different blocks, so with enough rows each goes alone.
    const int together = operands.sparse.block > 0 && run.rows.size() >= kTileRows ? 1 : group;
    const Range queries = run.rows * together;
    const int parts = ceil_div(queries.size(), kMaxTaskQueries);
    for (int head = 0; head < operands.query_heads; head += together) {
      // Later queries see more, so they go first and the short tasks even things out at the end.
      for (int part = parts - 1; part >= 0; --part) {
        AttentionTask task{.heads = {head, head + together},
                           .queries = (Range{part, part + 1} * kMaxTaskQueries + queries.begin) & queries,
                           .pages = run.pages,
                           .first_key = run.first_key};
        const Range rows{task.queries.begin / together, ceil_div(task.queries.end, together)};
        task.segments = segments_of(operands, {rows, run.pages, run.first_key});

        const int pieces = threads > 1 && run.rows.size() == 1 ? task.segments.size() / fair_share : 1;
        const auto segment_floats =
            static_cast<size_t>(task.queries.size()) * host::partial_floats(shape.head_size);
        const size_t floats = segment_floats * task.segments.size();
        if (pieces > 1 && floats <= scratch.size()) {
          task.partials = scratch.data();
          scratch = scratch.subspan(floats);
          add_spread(task, pieces, segment_floats);
        } else {
          tasks_.push_back({task});
        }
      }
    }
  });
}

void AttentionTasks::add_spread(const AttentionTask& whole, int pieces, size_t segment_floats) {
  for (int piece = 0; piece < pieces; ++piece) {
    const Range share = share_of(whole.segments.size(), pieces, piece);
    tasks_.push_back({{whole.heads, whole.queries, share + whole.segments.begin,
                       whole.partials + segment_floats * share.begin, whole.pages, whole.first_key},
                      static_cast<int>(spreads_.size())});
  }
  spreads_.push_back({whole, pieces});
}

void AttentionTasks::run(const Kernels& kernels, const AttentionOperands& operands, int index) {
  const auto& [task, spread] = tasks_[index];
  kernels.attend(operands, task, index + 1 < size() ? &tasks_[index + 1].task : nullptr);
  if (spread == kNone) return;
  if (std::atomic_ref(spreads_[spread].pieces_left).fetch_sub(1, std::memory_order_acq_rel) == 1) {
    kernels.merge_partials(operands, spreads_[spread].whole);
  }
}

}  // namespace tenon::cpu
