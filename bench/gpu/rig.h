#pragma once

#include <functional>
#include <vector>

#include "backend/gpu/resources.h"
#include "base/range.h"
#include "gpu/yardstick.h"

namespace tenon::bench {

// A Llama-shaped model.
struct Shape {
  int width = 0;
  int mlp_width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 0;
};

// The first GPU, a pool of random halves on it, and a stopwatch.
class Rig {
 public:
  Rig(size_t pool_halves, int repeats);
  ~Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  gpu::Runtime& runtime() const { return runtime_; }
  gpu::Stream stream() const { return stream_; }
  // Null if its library is not beside the program.
  Yardstick* yardstick() const { return yardstick_; }
  // bf16 where the GPU has it.
  gpu::HalfType type() const { return type_; }
  // For kernels that may give up a wait, which makes the rig throw.
  int* timed_out() const { return timed_out_.as<int>(); }
  float widen(gpu::Half bits) const;

  // Values between -1 and 1. Timings on zeros flatter a GPU, which then draws less power.
  gpu::Half* pool() const { return pool_; }
  size_t pool_halves() const { return pool_halves_; }
  double value_at(const gpu::Half* in_pool) const;
  // Where run `index` of a kernel finds its `halves`, so that no run finds them in the GPU's cache.
  gpu::Half* rotated(size_t halves, int index) const;

  // Memory that lasts as long as the rig.
  template <typename T>
  T* allocate(size_t count) {
    return static_cast<T*>(allocate_bytes(sizeof(T) * count));
  }
  template <typename T>
  T* upload(const std::vector<T>& values) {
    T* copy = allocate<T>(values.size());
    transfer(copy, values.data(), sizeof(T) * values.size());
    return copy;
  }
  void transfer(void* to, const void* from, size_t bytes);

  // The median time of one `queue(index)`, from replays of a graph of many.
  double seconds(const std::function<void(int)>& queue);

 private:
  void* allocate_bytes(size_t bytes);
  void finish();

  gpu::Runtime& runtime_;
  gpu::Pinned timed_out_;
  Yardstick* yardstick_ = nullptr;
  gpu::Stream stream_;
  gpu::HalfType type_{};
  std::vector<void*> memory_;
  std::vector<gpu::Half> noise_;  // which the pool repeats
  gpu::Half* pool_ = nullptr;
  size_t pool_halves_;
  int repeats_;
};

// Prints a line of JSON for each product and count of rows.
void time_products(Rig& rig, const Shape& shape, Range row_counts);

}  // namespace tenon::bench
