#pragma once

// CUDA's keywords and built-in functions, as far as the kernels use them.

#include <math.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "../thread.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

// As nvcc does, a kernel inlines all that it calls.
#define __global__ __attribute__((flatten))
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __builtin_assume(condition) static_cast<void>(sizeof(condition))

#define threadIdx (static_cast<const ::tenon::emulation::Index&>(::tenon::emulation::running.thread->index))
#define blockIdx (static_cast<const ::tenon::emulation::Index&>(::tenon::emulation::running.block))
// Not macros, since a launch's configuration has members of these names.
static constexpr const tenon::emulation::Index& blockDim = tenon::emulation::running.block_size;
static constexpr const tenon::emulation::Index& gridDim = tenon::emulation::running.grid_size;

struct dim3 {
  constexpr dim3(unsigned size_x = 1, unsigned size_y = 1, unsigned size_z = 1)
      : x(size_x), y(size_y), z(size_z) {}

  unsigned x;
  unsigned y;
  unsigned z;
};

[[noreturn]] inline void __trap() { tenon::emulation::trap("the kernel called __trap()"); }

inline void __syncthreads(int line = __builtin_LINE()) {
  tenon::emulation::stop_at(tenon::emulation::Stop::kBarrier, line);
}

inline void __syncwarp() { tenon::emulation::stop_at(tenon::emulation::Stop::kWarpBarrier); }

inline uint32_t __shfl_xor_sync(uint32_t lanes, uint32_t value, int mask) {
  return tenon::emulation::shuffle(tenon::emulation::Stop::kShuffle, lanes, value, mask);
}

template <typename Value>
Value __shfl_sync(uint32_t lanes, Value value, int lane) {
  using namespace tenon::emulation;
  return std::bit_cast<Value>(shuffle(Stop::kShuffleFrom, lanes, std::bit_cast<uint32_t>(value), lane));
}

// One lane runs at a time, so every access is atomic and in order.
inline void __threadfence() {}

// Hidden from the search for races, since atomics do not race with one another.
template <typename Number, typename Update>
[[gnu::no_sanitize_address]] Number update_atomically(Number* at, Update update) {
  const Number old = *at;
  *at = update(old);
  return old;
}

template <typename Number>
Number atomicExch(Number* at, std::type_identity_t<Number> value) {
  return update_atomically(at, [=](Number) { return value; });
}

template <typename Number>
Number atomicAdd(Number* at, std::type_identity_t<Number> value) {
  return update_atomically(at, [=](Number old) { return old + value; });
}

template <std::integral Number>
Number atomicMax(Number* at, std::type_identity_t<Number> value) {
  return update_atomically(at, [=](Number old) { return std::max(old, value); });
}

template <std::integral Number>
Number atomicMin(Number* at, std::type_identity_t<Number> value) {
  return update_atomically(at, [=](Number old) { return std::min(old, value); });
}

// On a GPU it is the product with a reciprocal, which is flushed to zero if it is denormal.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126F ? x * copysignf(0.0F, y) : x / y; }

inline float __uint_as_float(uint32_t bits) { return tenon::emulation::float_of(bits); }
inline uint32_t __float_as_uint(float value) { return tenon::emulation::bits_of(value); }
inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }

// CUDA would also take a signed and an unsigned argument, and compare them as unsigned.
template <typename Number>
Number min(Number a, Number b) {
  if constexpr (std::is_floating_point_v<Number>) return std::fmin(a, b);
  return a < b ? a : b;
}

template <typename Number>
Number max(Number a, Number b) {
  if constexpr (std::is_floating_point_v<Number>) return std::fmax(a, b);
  return a < b ? b : a;
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
