#pragma once

#include <algorithm>
#include <array>

#include "backend/gpu/operands.h"

namespace tenon::gpu {

// The most rows of each range that has a kernel of its own. The last stands for any more too, by when the
// largest tiles have won.
constexpr std::array kRowRanges{1, 8, 16, 32, 64, 128, 192, 256, 512, 1024, 2048};

// Which variant runs an op. No choice changes a bit.
struct KernelChoices {
  std::array<int, kRowRanges.size()> by_range{};
  static_assert(kUsualVariant == 0);

  static int range_of(int rows) {
    return static_cast<int>(std::lower_bound(kRowRanges.begin(), kRowRanges.end() - 1, rows) -
                            kRowRanges.begin());
  }
  int for_rows(int rows) const { return by_range[range_of(rows)]; }
};

}  // namespace tenon::gpu
