#include "backend/cpu/attention_tasks.h"

#include <atomic>

#include "backend/host/sizing.h"
#include "backend/numeric.h"

namespace tenon::cpu {
namespace {

// Enough tasks that the last to finish leaves the other threads idle only briefly.
constexpr int64_t kTasksPerThread = 12;

Range segments_of(const AttentionOperands& operands, int first_row, int last_row) {
  const std::vector<StepRow>& rows = operands.step->rows;
  return {operands.visible(rows[first_row].position).begin / numeric::kSegment,
          rows[last_row].position / numeric::kSegment + 1};
}

}  // namespace

void AttentionTasks::plan(const AttentionOperands& operands, int threads) {
  tasks_.clear();
  spreads_.clear();
  const CacheShape& shape = operands.cache.page.shape;
  const int group = operands.group();

  // Work is counted in segments for one row and one KV head.
  int64_t work = 0;
  for (const StepSequence& sequence : operands.step->sequences) {
    const Range rows = sequence.rows;
    work += int64_t{rows.size()} * shape.heads * segments_of(operands, rows.begin, rows.end - 1).size();
  }
  const auto fair_share = static_cast<int>(ceil_div(work, kTasksPerThread * threads));

  std::span<float> scratch = operands.scratch;
  for (const StepSequence& sequence : operands.step->sequences) {
    // In a blocksparse layer a group's heads see different blocks, so with enough rows each goes alone.
    const int together = operands.sparse.block > 0 && sequence.rows.size() >= kTileRows ? 1 : group;
    const Range queries = sequence.rows * together;
    const int parts = ceil_div(queries.size(), kMaxTaskQueries);
    for (int head = 0; head < operands.query_heads; head += together) {
      // Later queries see more, so they go first and the short tasks even things out at the end.
      for (int part = parts - 1; part >= 0; --part) {
        AttentionTask task{{head, head + together},
                           (Range{part, part + 1} * kMaxTaskQueries + queries.begin) & queries};
        task.segments =
            segments_of(operands, task.queries.begin / together, (task.queries.end - 1) / together);

        const int pieces = threads > 1 && sequence.rows.size() == 1 ? task.segments.size() / fair_share : 1;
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
  }
}

void AttentionTasks::add_spread(const AttentionTask& whole, int pieces, size_t segment_floats) {
  for (int piece = 0; piece < pieces; ++piece) {
    const Range share = share_of(whole.segments.size(), pieces, piece);
    tasks_.push_back({{whole.heads, whole.queries, share + whole.segments.begin,
                       whole.partials + segment_floats * share.begin},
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
