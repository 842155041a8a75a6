#include "plan/rank_layout.h"

#include <algorithm>
#include <iterator>

#include "backend/host/sizing.h"
#include "plan/arena.h"

namespace tenon {
namespace {

// Loading is bound by the disk or by page faults well before this many.
constexpr int kMaxStagingThreads = 8;

// The sampler counts as one more op after the last.
std::vector<Lifetime> tensor_lifetimes(const Program& program, const Bounds& bounds) {
  const auto sampling = static_cast<int>(program.ops.size());
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(program.tensors.size());
  for (const auto& [rows, width] : program.tensors) {
    lifetimes.push_back(
        {bounds.element_bytes(rows) * host::row_stride(width) * bounds.rows(rows), {sampling, 0}});
  }
  for (int index = 0; index < sampling; ++index) {
    for (const TensorId tensor : tensors_of(program.ops[index])) {
      Range& ops = lifetimes[tensor].ops;
      ops.begin = std::min(ops.begin, index);
      // What the body leaves for the head is read again for every chunk.
      const bool crosses = ops.begin < program.head_begin && index >= program.head_begin;
      ops.end = crosses || tensor == program.logits ? sampling + 1 : index + 1;
      if (tensor == program.features) ops.end = program.body_begin;
    }
  }
  return lifetimes;
}

// An encoder's keys and values last from their CacheWrite to the Attention after it.
std::vector<Lifetime> page_lifetimes(const Program& program, const RankLayout& layout) {
  std::vector<Lifetime> lifetimes(program.caches.size());
  for (int index = 0; index < program.body_begin; ++index) {
    if (const auto* write = std::get_if<op::CacheWrite>(&program.ops[index])) {
      lifetimes[write->cache] = {layout.caches[write->cache].page.bytes(), {index, index + 2}};
    }
  }
  return lifetimes;
}

void lay_out_arena(const Program& program, int threads, RankLayout& layout) {
  std::vector<Lifetime> lifetimes = tensor_lifetimes(program, layout.bounds);
  const auto sampling = static_cast<int>(program.ops.size());
  for (int index = 0; index < sampling; ++index) {
    lifetimes.push_back(
        {host::scratch_bytes(program, program.ops[index], layout.bounds), {index, index + 1}});
  }
  const size_t first_page = lifetimes.size();
  std::ranges::copy(page_lifetimes(program, layout), std::back_inserter(lifetimes));
  size_t sampler_bytes = 0;
  if (program.logits != kNone) {
    layout.sampler_threads = std::min(threads, layout.bounds.logit_rows);
    sampler_bytes = layout.sampler_threads * host::sampler_bytes(program.tensors[program.logits].width);
  }
  lifetimes.push_back({sampler_bytes, {sampling, sampling + 1}});

  const Arena arena = pack_arena(lifetimes, host::kAlignment);
  for (size_t i = 0; i < program.tensors.size(); ++i) {
    layout.tensors.push_back({arena.offsets[i], host::row_stride(program.tensors[i].width)});
  }
  const auto scratch = std::span(arena.offsets).subspan(program.tensors.size(), program.ops.size());
  layout.scratch.assign(scratch.begin(), scratch.end());
  for (size_t i = 0; i < layout.caches.size(); ++i) layout.caches[i].offset = arena.offsets[first_page + i];
  layout.sampler_offset = arena.offsets.back();

  layout.staging_bytes = round_up(host::staging_bytes(program), 2 * host::kAlignment);
  layout.arena_bytes = std::max(arena.bytes, layout.staging_bytes);
  layout.staging_threads = static_cast<int>(
      std::min<size_t>(layout.arena_bytes / layout.staging_bytes, std::min(threads, kMaxStagingThreads)));
  layout.live_bytes = std::max(arena.live_bytes, layout.staging_bytes * layout.staging_threads);
}

}  // namespace

RankLayout lay_out_rank(const Program& program, const Bounds& bounds, int threads) {
  RankLayout layout{.bounds = bounds};
  for (const Weight& weight : program.weights) {
    layout.weights.push_back(layout.weights_bytes);
    layout.weights_bytes += host::weight_bytes(weight, bounds);
  }
  for (const CacheShape& shape : program.caches) {
    layout.caches.push_back({.page = host::page_geometry(shape, bounds)});
  }
  lay_out_arena(program, threads, layout);
  if (program.reads_features) {
    layout.encoder_cache_bytes = round_up(bounds.slot_bytes() * bounds.feature_slots, host::kAlignment);
  }
  return layout;
}

size_t block_bytes(const RankLayout& layout, CacheGroup group) {
  size_t bytes = 0;
  for (const auto& [offset, page] : layout.caches) bytes += page.shape.group == group ? page.bytes() : 0;
  return bytes;
}

void lay_out_cache(const PerCacheGroup<int>& blocks, RankLayout& layout) {
  layout.cache_bytes = 0;
  for (auto& [offset, page] : layout.caches) {
    if (page.shape.group == CacheGroup::kEncoder) continue;
    offset = layout.cache_bytes;
    layout.cache_bytes += page.bytes() * blocks[page.shape.group];
  }
}

}  // namespace tenon
