#pragma once

#include <cuda.h>

#include <backend/cuda/ptx.cuh>

#include "../../../../hopper.h"
#include "backend/gpu/operands.h"

// Stands in for src/backend/cuda/hopper/ptx.cuh and wgmma.cuh, function for function.
namespace tenon::gpu::ptx {

inline uint64_t nanoseconds() { return emulation::read_timer(); }

inline void sync_threads(int name, int count, int line = __builtin_LINE()) {
  emulation::stop_with(emulation::Stop::kNamedBarrier, name, count, line);
}

inline void arrive_threads(int name, int count, int line = __builtin_LINE()) {
  emulation::stop_with(emulation::Stop::kNamedArrival, name, count, line);
}

inline void sync_cluster() { emulation::stop_with(emulation::Stop::kClusterBarrier); }
inline uint32_t in_block(uint32_t address, int rank) { return emulation::map_to_block(address, rank); }
inline void load_from_cluster(float* four, uint32_t address) { emulation::read_from_cluster(four, address); }

inline void barrier_init(uint32_t barrier, int arrivals) { emulation::init_barrier(barrier, arrivals); }
inline void fence_barrier_init() { emulation::publish_barriers(); }
inline void barrier_arrive(uint32_t barrier) { emulation::arrive_at_barrier(barrier, 0); }
inline void barrier_arrive_in_cluster(uint32_t barrier) { emulation::arrive_in_cluster(barrier); }
inline void barrier_expect(uint32_t barrier, int bytes) { emulation::arrive_at_barrier(barrier, bytes); }
inline bool barrier_try_wait(uint32_t barrier, int parity) { return emulation::try_barrier(barrier, parity); }

constexpr uint64_t kEvictNormal = 0x1000000000000000;
constexpr uint64_t kEvictFirst = 0x12F0000000000000;

inline void prefetch_map(const CUtensorMap& map) { emulation::check_map(map); }

inline void load_box(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y,
                     uint64_t /*policy*/ = kEvictNormal) {
  emulation::begin_load(to, map, barrier, std::array{x, y}, 0);
}

inline void load_box_3d(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y, int z,
                        uint64_t /*policy*/) {
  emulation::begin_load(to, map, barrier, std::array{x, y, z}, 0);
}

inline void multicast_box(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y,
                          uint16_t blocks) {
  if (blocks == 0) emulation::trap("a multicast names no block");
  emulation::begin_load(to, map, barrier, std::array{x, y}, blocks);
}

inline void store_box(const CUtensorMap& map, uint32_t from, int x, int y) {
  emulation::begin_store(map, from, std::array{x, y});
}

inline void wait_for_stores_to_read() { emulation::finish_stores(); }
inline void fence_shared_for_async() { emulation::fence_shared_writes(); }
inline void fence_global_for_async() { emulation::fence_global_writes(); }

inline void stmatrix_transposed(void* row, const uint32_t (&r)[4]) { emulation::store_matrices(row, r); }
inline void stmatrix_transposed(void* row, const uint32_t (&r)[2]) { emulation::store_matrices(row, r); }

inline void wgmma_fence() { emulation::stop_with(emulation::Stop::kWgmmaFence); }
inline void wgmma_commit() { emulation::stop_with(emulation::Stop::kWgmmaCommit); }

template <int kPending>
inline void wgmma_wait() {
  emulation::stop_with(emulation::Stop::kWgmmaWait, kPending);
}

// The host's compiler, too, must have the values in place by now.
template <int kCount>
inline void pin(float (&sums)[kCount]) {
  asm volatile("" ::"r"(sums) : "memory");
}

inline void pin(uint32_t (&words)[4]) { asm volatile("" ::"r"(words) : "memory"); }

template <int kCount>
inline void give_up_registers() {
  emulation::stop_with(emulation::Stop::kGiveUpRegisters, kCount);
}

template <int kCount>
inline void take_registers() {
  emulation::stop_with(emulation::Stop::kTakeRegisters, kCount);
}

template <HalfType kType>
constexpr auto kElementOf = kType == HalfType::kF16 ? emulation::Element::kF16 : emulation::Element::kBF16;

template <HalfType kType, int kCount>
inline void wgmma(float (&d)[kCount], uint64_t a, uint64_t b, int keep) {
  emulation::issue_wgmma(d, nullptr, {a, b, 2 * kCount, kElementOf<kType>, false, false, keep != 0});
}

template <HalfType kType, bool kTransposed = false, int kCount>
inline void wgmma(float (&d)[kCount], const uint32_t (&words)[4], uint64_t b, int keep) {
  emulation::issue_wgmma(d, words, {0, b, 2 * kCount, kElementOf<kType>, true, kTransposed, keep != 0});
}

template <int kCount>
inline void wgmma_e4m3(float (&d)[kCount], const uint32_t (&words)[4], uint64_t b, int keep) {
  emulation::issue_wgmma(d, words, {0, b, 2 * kCount, emulation::Element::kE4M3, true, false, keep != 0});
}

}  // namespace tenon::gpu::ptx
