#pragma once

#include <bit>

#include "backend/cpu/kernels.h"
#include "backend/numeric.h"

namespace tenon::cpu {

// A set of positions within one segment, a bit for each.
using Positions = __uint128_t;
static_assert(numeric::kSegment == 128);

// Those before `end`, which may lie outside the segment.
inline Positions positions_before(int end) {
  return end >= numeric::kSegment ? ~Positions{0} : (Positions{1} << std::max(end, 0)) - 1;
}

inline Positions positions_in(Range range) {
  return positions_before(range.end) & ~positions_before(range.begin);
}

// The end of the segment if there is none.
inline int first_of(Positions set) {
  const auto low = static_cast<uint64_t>(set);
  return low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<uint64_t>(set >> 64));
}

// From the first of a set that is not empty to its last.
inline Range extent_of(Positions set) {
  const auto high = static_cast<uint64_t>(set >> 64);
  return {first_of(set),
          high != 0 ? 128 - std::countl_zero(high) : 64 - std::countl_zero(static_cast<uint64_t>(set))};
}

// Removes and returns the first run of consecutive positions of a set that is not empty.
inline Range take_run(Positions& set) {
  const int begin = first_of(set);
  const int end = first_of(~(set | positions_before(begin)));
  set &= ~positions_before(end);
  return {begin, end};
}

// Which positions each of a task's queries sees, worked out a segment at a time. No mask is ever stored
// whole.
class Visibility {
 public:
  Visibility(const AttentionOperands& operands, const AttentionTask& task)
      : operands_(operands), task_(task) {
    const Blocksparse& sparse = operands.sparse;
    for (int i = 0; i < task.queries.size() && operands.is_causal(); ++i) {
      const int query = task.queries.begin + i;
      const StepRow& row = operands.step->rows[query / task.heads.size()];
      const int near =
          sparse.block == 0 ? 0 : std::max(0, row.position / sparse.block + 1 - sparse.local_blocks);
      queries_[i] = {operands.visible(row), near * sparse.block,
                     task.heads.begin + query % task.heads.size()};
    }
  }

  // The first segment from `segment` on of which any query may see something, or the end of the task's.
  int next_segment(int segment) const {
    if (!operands_.is_causal()) {
      while (segment < task_.segments.end && in_pages(segment) == 0) ++segment;
      return segment;
    }
    const int near_segment = queries_[0].near / numeric::kSegment;
    for (; segment < std::min(task_.segments.end, near_segment); ++segment) {
      for (int head = task_.heads.begin; head < task_.heads.end; ++head) {
        if (distant(head, segment) != 0) return segment;
      }
    }
    return segment;
  }

  // Writes a set for each query.
  void fill(int segment, Positions* sets) const {
    if (!operands_.is_causal()) {
      std::fill_n(sets, task_.queries.size(), in_pages(segment));
      return;
    }
    const int start = segment * numeric::kSegment;
    int distant_head = kNone;
    Positions far = 0;
    for (int i = 0; i < task_.queries.size(); ++i) {
      const auto& [visible, near, head] = queries_[i];
      sets[i] = positions_in(visible + -start);
      if (near <= start) continue;
      if (head != distant_head) far = distant(head, segment);
      distant_head = head;
      sets[i] &= far | ~positions_before(near - start);
    }
  }

 private:
  struct Query {
    Range visible;
    int near = 0;  // before this, it sees only its head's distant blocks
    int head = 0;
  };

  Positions in_pages(int segment) const {
    const int start = segment * numeric::kSegment;
    const int page_size = operands_.cache.page.block_size;
    return positions_in({task_.first_key - start, task_.pages[start / page_size].length - start % page_size});
  }

  Positions distant(int head, int segment) const {
    const Blocksparse& sparse = operands_.sparse;
    const int start = segment * numeric::kSegment;
    Positions set = 0;
    for (int block = start / sparse.block; block * sparse.block < start + numeric::kSegment; ++block) {
      if (sparse.keeps_distant(operands_.first_head + head, block)) {
        set |= positions_in(Range{block, block + 1} * sparse.block + -start);
      }
    }
    return set;
  }

  const AttentionOperands& operands_;
  const AttentionTask& task_;
  std::array<Query, kMaxTaskQueries> queries_;
};

}  // namespace tenon::cpu
