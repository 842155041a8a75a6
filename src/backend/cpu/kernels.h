#pragma once

#include <span>
#include <vector>

#include "backend/host/delta_rule.h"
#include "backend/host/operands.h"

// The CPU kernels. Each call runs on one thread; cpu_backend.cpp decides who makes which.
namespace tenon::cpu {

// A register tile has at most this many rows.
constexpr int kTileRows = 6;
// And a task of a product at most this many tiles, whose sums it may keep on its stack.
constexpr int kMostBlockTiles = 48;

// Some row tiles of a product, for the panels first_panel + i * panel_step that exist, i < panels.
struct LinearTask {
  Range tiles;
  int tile_count = 0;  // the rows are cut into this many, nearly equal
  int first_panel = 0;
  int panel_step = 0;
  int panels = 0;
};

constexpr int kMaxTaskQueries = 8 * kTileRows;

// Some queries of one sequence, or of one mask, that share a KV head. Query q is row q / heads.size(), and
// head q % heads.size() of `heads`.
struct AttentionTask {
  Range heads;
  Range queries;
  Range segments;
  // If set, each segment's results are left here, [segment - segments.begin][query], to be merged later.
  float* partials = nullptr;
  // What the queries see, unless they are causal. The segments count through these, one page after another.
  std::span<const VisiblePage> pages;
  int first_key = 0;  // see AttentionMask
};

struct Kernels {
  const char* name = nullptr;
  // How many panels a tile of so many rows works on at once.
  int (*tile_panels)(int rows) = nullptr;
  // How many panels a task takes, in a product of so many rows with integer weights.
  int (*integer_panels)(int rows) = nullptr;

  // Weights in bf16 need the first to have filled LinearOperands::rounded, with this many bytes for an input.
  void (*round_inputs)(const LinearOperands&, Range rows) = nullptr;
  size_t rounded_bytes = 0;
  void (*linear)(const LinearOperands&, const LinearTask&) = nullptr;
  // For quantized weights. Integers need the first to have filled LinearOperands::blocks.
  void (*quantize_inputs)(const LinearOperands&, Range rows) = nullptr;
  void (*quantized_linear)(const LinearOperands&, const LinearTask&) = nullptr;

  // Fills AdapterOperands::deltas for up to a tile of rows that have the same slot or none, once their inputs
  // are rounded.
  void (*adapt)(const LinearOperands&, std::span<const int> rows) = nullptr;

  void (*norm)(const NormOperands&, Range rows) = nullptr;
  void (*elementwise)(const ElementwiseOperands&, Range rows) = nullptr;
  void (*mix_experts)(const MixOperands&, Range rows) = nullptr;
  void (*scale_logits)(std::span<float> row, float scale, float soft_cap) = nullptr;
  // `heads` are the cache's, each with its query heads.
  void (*write_cache)(const CacheWriteOperands&, Range rows, Range heads) = nullptr;
  // `next`, if not null, is the task that this thread is likely to run next.
  void (*attend)(const AttentionOperands&, const AttentionTask&, const AttentionTask* next) = nullptr;
  void (*merge_partials)(const AttentionOperands&, const AttentionTask&) = nullptr;
  void (*delta_rule)(const DeltaRuleOperands&, int sequence, int key_head) = nullptr;

  // For the sampler, on rows padded to whole panels. The first gives the lowest index of the maximum.
  int (*argmax)(std::span<const float> row) = nullptr;
  // Writes exp((x - shift) * scale) for each x <= shift, and returns their sum. `out` may be the row.
  float (*exponentiate)(std::span<const float> row, float shift, float scale, float* out) = nullptr;
};

// Those that this processor can run, the widest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace tenon::cpu
