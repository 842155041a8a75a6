#pragma once

#include <vector>

#include "backend/cpu/kernels.h"

namespace tenon::cpu {

// One attention op, cut into tasks. Kept from one op to the next, so that its lists are not allocated again.
class AttentionTasks {
 public:
  void plan(const AttentionOperands& operands, int threads);

  int size() const { return static_cast<int>(tasks_.size()); }

  // Any thread may run any task, once. Whoever finishes the last piece of a spread task merges the pieces.
  void run(const Kernels& kernels, const AttentionOperands& operands, int index);

 private:
  struct Spread {
    AttentionTask whole;
    int pieces_left = 0;
  };
  struct Entry {
    AttentionTask task;
    int spread = kNone;
  };

  void add_spread(const AttentionTask& whole, int pieces, size_t segment_floats);

  std::vector<Entry> tasks_;
  std::vector<Spread> spreads_;
};

}  // namespace tenon::cpu
