#pragma once

#include "backend/cpu/kernels.h"

namespace tenon::cpu {

// One product, cut into tasks.
class ProductTasks {
 public:
  ProductTasks(const Kernels& kernels, const LinearOperands& operands, int threads);

  int size() const { return blocks_ * groups_; }
  void run(int index) const {
    kernel_(operands_,
            {share_of(tiles_, blocks_, index / groups_), tiles_, index % groups_, groups_, panels_});
  }

 private:
  LinearOperands operands_;
  decltype(Kernels::linear) kernel_;
  int tiles_;   // of rows
  int blocks_;  // of tiles
  int panels_;  // in a task
  int groups_;  // of panels
};

}  // namespace tenon::cpu
