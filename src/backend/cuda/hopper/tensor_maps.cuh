#pragma once

#include <cuda.h>

#include <initializer_list>

#include "backend/cuda/kernels.cuh"

namespace tenon::gpu::hopper {

// One dimension of a tensor, as the copy engine sees it.
struct Dimension {
  int64_t size = 0;
  int box = 0;        // how much of it one copy takes
  int64_t bytes = 0;  // from one index to the next; in the first dimension, an element's 2 or 8
};

// From the innermost dimension out. If `swizzled`, the box must be a line wide, or half of one.
Status describe(const Target& target, CUtensorMap& map, const Half* data, bool swizzled,
                std::initializer_list<Dimension> dimensions);

inline Status describe_rows(const Target& target, CUtensorMap& map, Rows rows, int width, int64_t count,
                            int box_width, int box_rows) {
  return describe(target, map, rows.data, true,
                  {{width, box_width, 2}, {count, box_rows, 2 * int64_t{rows.stride}}});
}

}  // namespace tenon::gpu::hopper
