#pragma once

#include <atomic>
#include <cstdio>
#include <initializer_list>

#include "backend/cuda/vendor.cuh"
#include "backend/gpu/runtime.h"

// What each file of kernels offers the runtime.
namespace tenon::gpu {

using Status = TENON_API(Error_t);
constexpr Status kSuccess = TENON_API(Success);

// What a launch needs to know of its device.
struct Target {
  bool async_copies = false;
  bool early_launches = false;
  int multiprocessors = 1;
  void* encode_tensor_map = nullptr;  // the driver's, if Hopper's kernels run on the device
};

struct StreamState {
  bool launches_early = false;
  // A kernel that follows a transfer or another stream's event is never launched early.
  std::atomic<bool> ends_in_kernel = false;
};

struct Queue {
  Target target;
  TENON_API(Stream_t) stream = nullptr;
  StreamState* state = nullptr;
};

// Each loads its file's kernels onto the current device.
Status prepare_linear(const Target& target);
Status prepare_quantized_linear(const Target& target);
Status prepare_fp8_linear(const Target& target);
Status prepare_attention(const Target& target);
Status prepare_rows();
Status prepare_routing();
Status prepare_delta_rule();
Status prepare_moves();
Status prepare_adapters();
Status prepare_sample();
Status prepare_checks();

Variants variants_of(const Target& target, const Linear& op);
Variants variants_of(const Target& target, const Attention& op);

template <typename... Numbers>
void add_variant(Variants& variants, Variant variant, const char* format, Numbers... numbers) {
  std::snprintf(variant.name, sizeof(variant.name), format, numbers...);
  variants.all[variants.count++] = variant;
}

// The kernels of hopper/, which are built only for sm_90a.
namespace hopper {

#if defined(TENON_HOPPER)
constexpr bool kIsBuilt = true;
#else
constexpr bool kIsBuilt = false;
#endif
constexpr int kCapability = 90;
constexpr int kFirstVariant = 100;

Status prepare_tensor_maps(Target& target);
Status prepare_products();
Status prepare_attention();
void add_variants(Variants& variants, const Linear& op);
void add_variants(Variants& variants, const Attention& op);
Status enqueue(const Queue& queue, const Linear& op);
Status enqueue_wide_tasks(const Queue& queue, const Attention& op);

}  // namespace hopper

#define TENON_DECLARE(Name) Status enqueue(const Queue& queue, const Name& op);
TENON_GPU_OPS(TENON_DECLARE)
#undef TENON_DECLARE
Status enqueue_quantized(const Queue& queue, const Linear& op);
Status enqueue_with_fp8(const Queue& queue, const Linear& op);
Status enqueue_fp8_rows(const Queue& queue, const Linear& op);

inline Status first_failure(std::initializer_list<Status> results) {
  for (const Status result : results) {
    if (result != kSuccess) return result;
  }
  return kSuccess;
}

// An empty grid is no error.
template <typename Operands>
Status launch(const Queue& queue, void (*kernel)(Operands), dim3 grid, int threads, int shared_bytes,
              const Operands& operands, int cluster = 1) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return kSuccess;
  const bool early = queue.state->ends_in_kernel.exchange(true) && queue.state->launches_early;
  return launch_kernel(kernel, grid, threads, shared_bytes, queue.stream, operands, early, cluster);
}

}  // namespace tenon::gpu
