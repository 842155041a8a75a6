#pragma once

#include <span>
#include <vector>

#include "backend/gpu/operands.h"
#include "backend/layout.h"

// Cuts a step's attention into tasks. How it is cut changes no bit.
namespace tenon::gpu {

// Attention ops of one kind share their tasks.
struct AttentionKind {
  CacheKind cache = CacheKind::kSelf;
  int group = 1;  // query heads for each KV head
  int window = 0;
  bool sparse = false;
  int cache_window = 0;  // of the cache groups, whose block tables are interleaved
  bool bidirectional = false;
  int queries = kTaskQueries;  // the most in a task
  int lookahead = 0;

  static AttentionKind of(const Program& program, const op::Attention& op, const Bounds& bounds);
  bool operator==(const AttentionKind&) const = default;
};

// Consecutive rows with the same keys: a sequence's, or a mask's.
struct Run {
  Range rows;
  int position = 0;                 // of the first, in a sequence; of a mask's first key
  int table = 0;                    // see AttentionTask
  int segments = 0;                 // up to the end of a mask's pages
  std::span<const StepRow> inputs;  // a sequence's rows
};

struct AttentionWork {
  int task_heads = 1;
  int task_rows = 1;  // the most in one that is not wide
  // In both, the longest come first. A run that one task cannot hold is cut into wide ones.
  std::vector<AttentionTask> tasks;
  std::vector<AttentionTask> wide_tasks;
  std::vector<AttentionMerge> merges;

  // In a step of so many rows.
  int most_wide_tasks(int rows) const { return rows / task_rows; }
};

// Lone rows that have more than their share of the keys are spread over tasks, while `slots` last. That makes
// at most `lanes` more tasks than there are rows, and fewer merges than lanes.
AttentionWork cut_attention(const AttentionKind& kind, std::span<const Run> runs, int lanes, int slots);

}  // namespace tenon::gpu
