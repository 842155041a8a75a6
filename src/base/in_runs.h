#pragma once

#include <cstddef>

namespace tenon {

// Calls work(i) for each i below `count`, where no call reads what another writes. At -O2 the compiler
// vectorizes only loops of a known length that it knows to be free of such reads.
template <typename Work>
void in_runs(size_t count, Work work) {
  constexpr size_t kRun = 16;
  size_t first = 0;
  for (; first + kRun <= count; first += kRun) {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (size_t i = 0; i < kRun; ++i) work(first + i);
  }
  for (; first < count; ++first) work(first);
}

}  // namespace tenon
