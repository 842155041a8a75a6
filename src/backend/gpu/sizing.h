#pragma once

#include <cstddef>

#include "backend/layout.h"

// How much room things take on a GPU, whatever its maker. This needs no plug-in, so any machine can plan.
namespace tenon::gpu {

constexpr size_t kAlignment = 256;

// The most tasks that spreading adds to an attention op, and the most lists of tasks in one step beyond one
// for each cache group.
constexpr int kMostLanes = 128;
constexpr int kMostTaskLists = 3;

// With more rows of logits than this, a block of threads for each keeps a device busy.
constexpr int kMostSpreadRows = 64;

// Rows of logits that come to the host at once.
constexpr int kHostLogitRows = 16;

// A rank whose stage spans processes gathers through a buffer of this size, some rows at a time.
constexpr size_t kBridgeBytes = size_t{32} << 20;

// Elements from one row of a tensor to the next.
size_t row_stride(int width);

size_t weight_bytes(const Weight& weight, const Bounds& bounds);
PageGeometry page_geometry(const CacheShape& shape, const Bounds& bounds);
// What must divide the size of a block that has this layer and others; see Cache::unit_halves.
size_t block_alignment(const PageGeometry& page);

// How many segments' results an attention op can hold for merging.
int spread_slots(CacheKind group, const Bounds& bounds);
// `op` is one of the program's own.
size_t scratch_bytes(const Program& program, const Op& op, const Bounds& bounds);
// With adapters a product takes this many rows at a time. They need room for what `down` gives, and then for
// their sums, unless the outputs are floats.
constexpr int kMostAdaptedRows = 1024;
size_t adapter_scratch_bytes(const Program& program, const Op& op, const Bounds& bounds);
// In the scratch of a product with FP8 inputs, the rows' codes follow their scales.
size_t fp8_codes_offset(int rows);

// A power of two.
int most_sample_parts(int vocabulary);
size_t sampler_scratch_bytes(const Program& program, const Bounds& bounds);
size_t counter_bytes(const Program& program, const Bounds& bounds);

// The most that the tables of a step, and those of an encoder's pass, take.
size_t step_table_bytes(const Bounds& bounds);
size_t pass_table_bytes(const Program& program, const Bounds& bounds);

// Pinned memory. For each of the two buffers of a thread that loads weights:
size_t upload_bytes(const RankLayout& layout);
// And without peer access, for each of a stage's two exchanges under way, and for a rank's Send.
size_t exchange_bytes(const Program& program, const RankLayout& layout);
size_t handover_bytes(const Program& program, const RankLayout& layout);

// All that the host holds for this rank, beside the driver's own memory.
size_t host_bytes(const Program& program, const RankLayout& layout);

}  // namespace tenon::gpu
