#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "checkpoint/safetensors.h"

namespace tenon {

// Gives the columns of matrices that files hold row by row. The few columns that a loading thread wants would
// cost a system call for every few bytes, so a wide band is read and transposed, by all the threads that want
// some of it. A band lasts while it is one of the last two that some thread used: a gate's, and its
// partner's.
class ColumnCache {
  class Band;

 public:
  static constexpr int64_t kCodeBandBytes = 8 << 20;
  static constexpr int64_t kScaleBandBytes = 1 << 20;  // for zero points too
  // The most that a loading thread holds in the caches of a checkpoint, with a MiB for the rows that it
  // reads.
  static constexpr int64_t kBytesPerThread = 2 * (kCodeBandBytes + 2 * kScaleBandBytes) + (1 << 20);

  explicit ColumnCache(int64_t band_bytes) : band_bytes_(band_bytes) {}

  // While no thread reads.
  void clear() { recent_.clear(); }

  // One thread's way into one tensor, whose elements have 1, 2 or 4 bytes.
  class Cursor {
   public:
    Cursor(ColumnCache& cache, const FileTensor& tensor) : cache_(cache), tensor_(tensor) {}

    // Its elements, side by side. They last until the next call.
    const std::byte* column(int index);

   private:
    ColumnCache& cache_;
    const FileTensor& tensor_;
    std::shared_ptr<Band> band_;
  };

 private:
  std::shared_ptr<Band> band_with(const FileTensor& tensor, int column);

  int64_t band_bytes_;
  std::mutex mutex_;
  std::map<std::thread::id, std::array<std::shared_ptr<Band>, 2>> recent_;
};

}  // namespace tenon
