#pragma once

#include <cuda.h>

#include <span>

#include "thread.h"

// What a kernel's code sees of Hopper's instructions. Addresses are those of shared_address().
namespace tenon::emulation {

uint64_t read_timer();

// Stops at an instruction whose operands must be the same in the whole warp.
void stop_with(Stop stop, int first = 0, int second = 0, int line = 0);

uint32_t map_to_block(uint32_t address, int rank);
void read_from_cluster(void* to, uint32_t address);

void init_barrier(uint32_t address, int arrivals);
void publish_barriers();
void arrive_at_barrier(uint32_t address, int expected_bytes);
void arrive_in_cluster(uint32_t address);
bool try_barrier(uint32_t address, int parity);

void check_map(const CUtensorMap& map);
// `blocks` is a mask of the cluster's, or 0 for the thread's own.
void begin_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, std::span<const int> corner,
                unsigned blocks);
void begin_store(const CUtensorMap& map, uint32_t from, std::span<const int> corner);
void finish_stores();

void fence_shared_writes();
void fence_global_writes();

void store_matrices(void* row, std::span<const uint32_t> words);
void issue_wgmma(float* sums, const uint32_t* words, const Wgmma& instruction);

}  // namespace tenon::emulation
