#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Stands in for src/backend/cuda/ptx.cuh, function for function.
namespace tenon::emulation {

inline void require_sm_80() {
  if (__CUDA_ARCH__ < 800) trap("this instruction needs sm_80");
}

inline void require_sm_89() {
  if (__CUDA_ARCH__ < 890) trap("this instruction needs sm_89");
}

inline void require_sm_90() {
  if (__CUDA_ARCH__ < 900) trap("this instruction needs sm_90");
}

inline void load_matrices(Stop stop, uint32_t (&r)[4], const void* row) {
  running.warp.rows[running.thread->lane] = row;
  stop_at(stop);
  std::memcpy(r, &running.warp.matrices[running.thread->lane], sizeof r);
}

inline void add_product(Stop stop, float* d) {
  std::memcpy(&running.warp.sums[running.thread->lane], d, 4 * sizeof(float));
  stop_at(stop);
  std::memcpy(d, &running.warp.sums[running.thread->lane], 4 * sizeof(float));
}

inline void add_deep_product(Stop stop, float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  require_sm_80();
  const int lane = running.thread->lane;
  std::memcpy(&running.warp.a16[lane], a, sizeof a);
  running.warp.b16[lane] = {b0, b1};
  add_product(stop, d);
}

}  // namespace tenon::emulation

namespace tenon::gpu::ptx {

inline unsigned char* shared_memory() { return emulation::running.shared; }

inline uint32_t shared_address(const void* pointer) {
  const auto offset = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(shared_memory());
  if (offset > emulation::running.shared_bytes) emulation::trap("shared_address() is given no shared memory");
  return emulation::running.shared_address + static_cast<uint32_t>(offset);
}

using emulation::exp2;
using emulation::f16_to_float;
using emulation::float_to_f16;

inline void ldmatrix(uint32_t (&r)[4], const void* row) {
  emulation::load_matrices(emulation::Stop::kLdmatrix, r, row);
}

inline void ldmatrix_transposed(uint32_t (&r)[4], const void* row) {
  emulation::load_matrices(emulation::Stop::kLdmatrixTransposed, r, row);
}

inline void mma_m16n8k8_f16(float* d, uint32_t a0, uint32_t a1, uint32_t b) {
  const int lane = emulation::running.thread->lane;
  emulation::running.warp.a8[lane] = {a0, a1};
  emulation::running.warp.b8[lane] = {b};
  emulation::add_product(emulation::Stop::kMmaK8F16, d);
}

inline uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
  return emulation::fma_x2<emulation::Element::kF16>(a, b, c);
}

inline void mma_m16n8k16_f16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::add_deep_product(emulation::Stop::kMmaK16F16, d, a, b0, b1);
}

inline void mma_m16n8k16_bf16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::add_deep_product(emulation::Stop::kMmaK16BF16, d, a, b0, b1);
}

inline uint32_t floats_to_f16x2(float low, float high) {
  emulation::require_sm_80();
  return emulation::float_to_f16(low) | uint32_t{emulation::float_to_f16(high)} << 16;
}

inline uint32_t floats_to_bf16x2(float low, float high) {
  emulation::require_sm_80();
  return emulation::float_to_bf16(low) | uint32_t{emulation::float_to_bf16(high)} << 16;
}

inline void cp_async(void* to, const void* from, int bytes) {
  emulation::require_sm_80();
  emulation::begin_async_copy(to, from, bytes);
}

inline void cp_async_commit_group() {
  emulation::require_sm_80();
  emulation::commit_async_copies();
}

template <int kPending>
inline void cp_async_wait_group() {
  emulation::require_sm_80();
  emulation::land_async_copies(kPending);
}

inline uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
  emulation::require_sm_80();
  return emulation::fma_x2<emulation::Element::kBF16>(a, b, c);
}

inline uint16_t floats_to_e4m3x2(float low, float high) {
  emulation::require_sm_89();
  return static_cast<uint16_t>(emulation::float_to_e4m3(low) | emulation::float_to_e4m3(high) << 8);
}

inline void mma_m16n8k32_e4m3(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::require_sm_89();
  emulation::add_deep_product(emulation::Stop::kMmaK32E4M3, d, a, b0, b1);
}

// In a kernel that was not launched early, these have no effect.

inline void launch_dependents() {
  emulation::require_sm_90();
  emulation::allow_dependents();
}

inline void wait_for_prerequisites() {
  emulation::require_sm_90();
  emulation::await_prerequisites();
}

}  // namespace tenon::gpu::ptx
