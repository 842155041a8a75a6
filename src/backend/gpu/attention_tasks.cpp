#include "backend/gpu/attention_tasks.h"

#include <algorithm>

#include "backend/numeric.h"

namespace tenon::gpu {
namespace {

int length_of(const AttentionTask& task) { return task.end_segment - task.first_segment; }

AttentionTask task_of(const AttentionKind& kind, const Run& run, Range rows) {
  if (kind.cache != CacheKind::kSelf) {
    return {rows.begin, rows.size(), run.position, run.table, run.position / numeric::kSegment, run.segments};
  }
  AttentionTask task{rows.begin, rows.size(), run.position + rows.begin - run.rows.begin, run.table};
  if (kind.window > 0) task.first_segment = std::max(0, task.position + 1 - kind.window) / numeric::kSegment;
  const int end = kind.bidirectional ? run.inputs[rows.end - 1 - run.rows.begin].visible_end(kind.lookahead)
                                     : task.position + task.rows;
  task.end_segment = ceil_div(end, numeric::kSegment);
  return task;
}

void spread_lone_rows(AttentionWork& work, int lanes, int slots) {
  int64_t total = 0;
  for (const AttentionTask& task : work.tasks) total += task.rows == 1 ? length_of(task) : 0;
  const auto share = static_cast<int>(ceil_div(total, lanes));
  int used = 0;
  for (size_t index = 0, count = work.tasks.size(); index < count; ++index) {
    const AttentionTask whole = work.tasks[index];
    if (whole.rows > 1 || length_of(whole) <= share || used + length_of(whole) > slots) continue;
    for (int done = 0; done < length_of(whole); done += share) {
      AttentionTask& part = done == 0 ? work.tasks[index] : work.tasks.emplace_back(whole);
      part.first_segment += done;
      part.end_segment = std::min(part.first_segment + share, whole.end_segment);
      part.first_slot = used + done;
      part.merge = static_cast<int>(work.merges.size());
    }
    work.merges.push_back({used, length_of(whole)});
    used += length_of(whole);
  }
}

}  // namespace

AttentionKind AttentionKind::of(const Program& program, const op::Attention& op, const Bounds& bounds) {
  const CacheShape& cache = program.caches[op.cache];
  return {cache.kind,
          op.query_heads / cache.heads,
          op.window,
          op.sparse.block > 0,
          cache.kind == CacheKind::kSelf ? bounds.cache_groups[cache.group].window : 0,
          op.bidirectional,
          task_queries(cache.head_size),
          op.lookahead};
}

AttentionWork cut_attention(const AttentionKind& kind, std::span<const Run> runs, int lanes, int slots) {
  // Neighbouring heads see other blocks, so blocksparse prefill tiles one head over many rows.
  const bool by_head =
      kind.sparse && std::ranges::any_of(runs, [](const Run& run) { return run.rows.size() > 1; });
  AttentionWork work{by_head ? 1 : std::min(kind.group, kind.queries)};
  const int task_rows = work.task_rows = kind.queries / work.task_heads;
  for (const Run& run : runs) {
    if (run.rows.size() <= task_rows) {
      if (!run.rows.empty()) work.tasks.push_back(task_of(kind, run, run.rows));
      continue;
    }
    for (int row = run.rows.begin; row < run.rows.end; row += 2 * task_rows) {
      work.wide_tasks.push_back(task_of(kind, run, Range{row, row + 2 * task_rows} & run.rows));
    }
  }
  const auto longest_first = [](std::vector<AttentionTask>& tasks) {
    std::ranges::sort(tasks, std::greater(), length_of);
  };
  longest_first(work.wide_tasks);
  longest_first(work.tasks);
  spread_lone_rows(work, lanes, slots);
  if (!work.merges.empty()) longest_first(work.tasks);
  return work;
}

}  // namespace tenon::gpu
