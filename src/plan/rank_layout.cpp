#include "plan/rank_layout.h"

#include <algorithm>
#include <iterator>

#include <array>
#include <numeric>
#include "backend/adapter_slots.h"
#include "backend/gpu/fusion.h"
#include "backend/gpu/sizing.h"
#include "backend/host/sizing.h"
#include "base/error.h"
#include "graph/description.h"
#include "plan/arena.h"

namespace tenon {
namespace {

// Loading is bound by the disk or by page faults well before this many.
constexpr int kMaxStagingThreads = 8;

// The rules that differ between the CPU and a GPU.
struct Sizing {
  size_t alignment;
  decltype(&host::row_stride) row_stride;
  decltype(&host::weight_bytes) weight_bytes;
  decltype(&host::scratch_bytes) scratch_bytes;
  decltype(&host::page_geometry) page_geometry;
  decltype(&host::adapter_scratch_bytes) adapter_scratch_bytes;
};
constexpr Sizing kCpuSizing{host::kAlignment,    host::row_stride,    host::weight_bytes,
                            host::scratch_bytes, host::page_geometry, host::adapter_scratch_bytes};
constexpr Sizing kGpuSizing{gpu::kAlignment,    gpu::row_stride,    gpu::weight_bytes,
                            gpu::scratch_bytes, gpu::page_geometry, gpu::adapter_scratch_bytes};

// The sampler counts as one more op after a head.
std::vector<Lifetime> tensor_lifetimes(const Program& program, const RankLayout& layout) {
  const auto sampling = static_cast<int>(program.ops.size());
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(program.tensors.size());
  for (const auto& [offset, stride, type] : layout.tensors) {
    const int rows = layout.bounds.rows(program.tensors[lifetimes.size()].rows);
    lifetimes.push_back({size_of(type) * stride * rows, {sampling, 0}});
  }
  for (int index = 0; index < sampling; ++index) {
    for (const TensorId tensor : describe(program, program.ops[index]).tensors) {
      Range& ops = lifetimes[tensor].ops;
      ops.begin = std::min(ops.begin, index);
      // What the body leaves for the head is read again for every chunk.
      const auto [body, head, logits] = program.pass(index >= program.draft_begin);
      const bool crosses = ops.begin < head.begin && index >= head.begin;
      ops.end = crosses || tensor == logits ? head.end + 1 : index + 1;
      if (tensor == program.features) ops.end = program.body_begin;
    }
  }
  for (const ProbedHead& head : program.probed_heads)
    lifetimes[head.queries].ops.end = lifetimes[head.keys].ops.end = sampling + 1;
  return lifetimes;
}

// A GPU's copies overlap its ops (see gpu::Exchange), and its attention may read what the op before does.
void extend_for_gpu(const Program& program, std::span<Lifetime> tensors) {
  const auto live_at = [&](TensorId tensor, int index) {
    if (tensor == kNone) return;
    Range& ops = tensors[tensor].ops;
    ops = {std::min(ops.begin, index), std::max(ops.end, index + 1)};
  };
  TensorId offered = kNone;
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const Op& op = program.ops[index];
    const Program::Pass pass = program.pass(index >= program.draft_begin);
    if (index == pass.body.begin || index == pass.head.begin) offered = kNone;
    live_at(offered, index);
    if (gpu::can_write_cache(program, index))
      live_at(std::get<op::CacheWrite>(program.ops[index - 1]).angles, index);
    const OpDescription description = describe(program, op);
    if (description.exchange == OpDescription::Exchange::kReceive)
      live_at(description.taken, program.body_begin);
    if (description.exchange == OpDescription::Exchange::kColumns)
      live_at(description.taken, std::max(0, index - 1));
    if (description.is_collective()) offered = description.given;
  }
}

// An encoder's keys and values last from their CacheWrite to the Attention after it.
std::vector<Lifetime> page_lifetimes(const Program& program, const RankLayout& layout) {
  std::vector<Lifetime> lifetimes(program.caches.size());
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const auto* write = std::get_if<op::CacheWrite>(&program.ops[index]);
    if (write == nullptr || !layout.bounds.is_in_arena(program.caches[write->cache])) continue;
    const RankLayout::CachePlace& place = layout.caches[write->cache];
    lifetimes[write->cache] = {place.page.bytes() * place.blocks, {index, index + 2}};
  }
  return lifetimes;
}

// On a CPU, steps run between the slices of an encoder's pass, so the two cannot share memory.
Arena pack_apart(std::vector<Lifetime> lifetimes, int body_begin, size_t alignment) {
  std::vector<Lifetime> of_encoder = lifetimes;
  for (size_t i = 0; i < lifetimes.size(); ++i)
    (lifetimes[i].ops.begin < body_begin ? lifetimes : of_encoder)[i].bytes = 0;
  Arena arena = pack_arena(lifetimes, alignment);
  const Arena encoder = pack_arena(of_encoder, alignment);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (of_encoder[i].bytes > 0) arena.offsets[i] = arena.bytes + encoder.offsets[i];
  }
  arena.bytes += encoder.bytes;
  arena.live_bytes += encoder.live_bytes;
  return arena;
}

void lay_out_arena(const Program& program, bool on_gpu, RankLayout& layout) {
  const Sizing& sizing = on_gpu ? kGpuSizing : kCpuSizing;
  const Bounds& bounds = layout.bounds;
  const auto sampling = static_cast<int>(program.ops.size());
  const Range always{0, sampling + 1};
  std::vector<Lifetime> lifetimes = tensor_lifetimes(program, layout);
  if (on_gpu) extend_for_gpu(program, lifetimes);
  for (int index = 0; index < sampling; ++index) {
    const Op& op = program.ops[index];
    const int first = gpu::gets_fp8_from_norm(program, index, bounds) ? index - 1 : index;
    lifetimes.push_back({sizing.scratch_bytes(program, op, bounds),
                         describe(program, op).constants.empty() ? Range{first, index + 1} : always});
    if (!layout.adapts(index)) continue;
    size_t& bytes = lifetimes.back().bytes;
    layout.adapted[index].scratch = round_up(bytes, sizing.alignment);
    bytes = layout.adapted[index].scratch + sizing.adapter_scratch_bytes(program, op, bounds);
  }
  const size_t first_page = lifetimes.size();
  std::ranges::copy(page_lifetimes(program, layout), std::back_inserter(lifetimes));
  const auto add = [&](size_t bytes, Range ops) {
    lifetimes.push_back({bytes, ops});
    return lifetimes.size() - 1;
  };
  const Range while_sampling{program.draft_begin, sampling + 1};
  const bool samples = program.logits != kNone;
  const size_t tables = add(layout.tables_bytes, always);
  const size_t counters = add(layout.counters_bytes, always);
  const size_t sampled = add(samples && on_gpu ? sizeof(Sampled) * bounds.logit_rows : 0, while_sampling);
  const size_t sampler =
      add(!samples ? 0
          : on_gpu ? gpu::sampler_scratch_bytes(program, bounds)
                   : layout.sampler_threads * host::sampler_bytes(program.tensors[program.logits].width),
          while_sampling);

  const Arena arena = on_gpu || program.body_begin == 0
                          ? pack_arena(lifetimes, sizing.alignment)
                          : pack_apart(lifetimes, program.body_begin, sizing.alignment);
  for (size_t i = 0; i < program.tensors.size(); ++i) layout.tensors[i].offset = arena.offsets[i];
  const auto scratch = std::span(arena.offsets).subspan(program.tensors.size(), program.ops.size());
  layout.scratch.assign(scratch.begin(), scratch.end());
  for (size_t i = 0; i < layout.adapted.size(); ++i) layout.adapted[i].scratch += scratch[i];
  for (size_t i = 0; i < layout.caches.size(); ++i) layout.caches[i].offset = arena.offsets[first_page + i];
  layout.tables_offset = arena.offsets[tables];
  layout.counters_offset = arena.offsets[counters];
  layout.sampled_offset = arena.offsets[sampled];
  layout.sampler_offset = arena.offsets[sampler];
  layout.arena_bytes = arena.bytes;
  layout.live_bytes = arena.live_bytes;
}

// Deals the layers' strips evenly to a state's blocks, and returns what they take of each.
size_t lay_out_states(const Program& program, RankLayout& layout) {
  if (program.states.empty()) return 0;
  int strips = 0;
  for (const StateShape& shape : program.states) {
    const StateGeometry geometry{shape, layout.bounds.logged_rows};
    layout.states.push_back({.geometry = geometry, .first_strip = strips});
    TENON_ASSERT(geometry.strip_bytes() == layout.states.front().geometry.strip_bytes());
    strips += geometry.strips();
  }
  const int in_block = ceil_div(strips, layout.bounds.state_blocks);
  for (StateView& state : layout.states) state.strips_in_block = in_block;
  return layout.states.front().geometry.strip_bytes() * in_block;
}

void size_blocks(const Program& program, bool on_gpu, RankLayout& layout) {
  std::array<size_t, kMaxCacheGroups> group_bytes{};
  size_t alignment = 1;
  for (const RankLayout::CachePlace& place : layout.caches) {
    const PageGeometry& page = place.page;
    if (page.shape.kind == CacheKind::kCross) layout.page_bytes += page.bytes();
    if (page.shape.kind != CacheKind::kSelf || layout.bounds.is_in_arena(page.shape)) continue;
    group_bytes[page.shape.group] += page.bytes();
    if (on_gpu) alignment = std::lcm(alignment, gpu::block_alignment(page));
  }
  layout.block_bytes = std::max(std::ranges::max(group_bytes), lay_out_states(program, layout));
  if (layout.bounds.cache_groups.size() == 1 && layout.states.empty()) return;
  layout.block_bytes = round_up(layout.block_bytes, alignment);
  for (StateView& state : layout.states)
    state.block_floats = static_cast<int64_t>(layout.block_bytes / sizeof(float));
  for (RankLayout::CachePlace& place : layout.caches) {
    if (place.page.shape.kind == CacheKind::kSelf) place.shared_block_bytes = layout.block_bytes;
  }
}

void stage_in_arena(RankLayout& layout) {
  layout.arena_bytes = std::max(layout.arena_bytes, layout.staging_bytes);
  layout.staging_threads =
      static_cast<int>(std::min<size_t>(layout.arena_bytes / layout.staging_bytes, layout.staging_threads));
  layout.live_bytes = std::max(layout.live_bytes, layout.staging_bytes * layout.staging_threads);
}

}  // namespace

RankLayout lay_out_rank(const Program& program, const Bounds& bounds, Device device, int threads) {
  const bool on_gpu = device != Device::kCpu;
  const Sizing& sizing = on_gpu ? kGpuSizing : kCpuSizing;
  RankLayout layout{.bounds = bounds};
  for (const Weight& weight : program.weights) {
    layout.weights.push_back(layout.weights_bytes);
    layout.weights_bytes += sizing.weight_bytes(weight, bounds);
  }
  for (const CacheShape& shape : program.caches) {
    const bool is_transient = shape.kind == CacheKind::kSelf && bounds.is_in_arena(shape);
    layout.caches.push_back(
        {.page = sizing.page_geometry(shape, bounds), .blocks = is_transient ? bounds.step_blocks() : 1});
  }
  size_blocks(program, on_gpu, layout);
  for (const TensorShape& shape : program.tensors) {
    layout.tensors.push_back(
        {.stride = shape.element == Element::kIndex ? shape.width : sizing.row_stride(shape.width),
         .type = bounds.type_of(shape)});
  }
  if (on_gpu) {
    const bool decodes = program.body_begin < std::ssize(program.ops);
    layout.tables_bytes =
        std::max(decodes ? gpu::step_table_bytes(bounds) : 0, gpu::pass_table_bytes(program, bounds));
    layout.counters_bytes = gpu::counter_bytes(program, bounds);
  }
  if (program.logits != kNone) layout.sampler_threads = std::min(threads, bounds.logit_rows);
  layout.staging_bytes = round_up(host::staging_bytes(program), 2 * host::kAlignment);
  layout.staging_threads = std::min(threads, kMaxStagingThreads);
  lay_out_adapters(program, layout);
  lay_out_arena(program, on_gpu, layout);
  if (!on_gpu) stage_in_arena(layout);
  layout.hidden_row_bytes = size_of(bounds.activation_type) * sizing.row_stride(program.hidden_width);
  layout.recent_hidden_bytes =
      round_up(layout.hidden_row_bytes * bounds.sequences * bounds.recent_hidden, sizing.alignment);
  if (program.reads_features) {
    layout.encoder_cache_bytes =
        round_up(bounds.feature_bytes(bounds.feature_block_rows) * bounds.feature_blocks, sizing.alignment);
  }
  return layout;
}

// So many that the largest part of a state fills blocks of the size that the most keys and values need.
int state_blocks(std::span<const Program> programs, const Bounds& bounds) {
  size_t most_state = 0;
  size_t largest_block = 1;
  for (const Program& program : programs) {
    size_t state = 0;
    size_t block = 0;
    for (const StateShape& shape : program.states) {
      const StateGeometry geometry{shape, bounds.logged_rows};
      state += geometry.strip_bytes() * geometry.strips();
      largest_block = std::max(largest_block, geometry.strip_bytes());
    }
    for (const CacheShape& shape : program.caches)
      block += shape.kind == CacheKind::kSelf ? host::page_geometry(shape, bounds).bytes() : 0;
    most_state = std::max(most_state, state);
    largest_block = std::max(largest_block, block);
  }
  return static_cast<int>(ceil_div(most_state, largest_block));
}

size_t weight_bytes(const RankLayout& layout, WeightId id) {
  return (id + 1 < std::ssize(layout.weights) ? layout.weights[id + 1] : layout.weights_bytes) -
         layout.weights[id];
}

size_t token_bytes(const RankLayout& layout) {
  size_t bytes = 0;
  for (const RankLayout::CachePlace& place : layout.caches) {
    const CacheShape& shape = place.page.shape;
    if (shape.kind == CacheKind::kSelf && !layout.bounds.is_in_arena(shape)) bytes += place.page.bytes();
  }
  return bytes / layout.bounds.block_size;
}

void keep_layers_apart(RankLayout& layout) {
  layout.block_bytes = token_bytes(layout) * layout.bounds.block_size;
  for (RankLayout::CachePlace& place : layout.caches) place.shared_block_bytes = 0;
}

void lay_out_cache(int blocks, int pages, RankLayout& layout) {
  std::array<size_t, kMaxCacheGroups> in_block{};
  size_t pool_end = 0;
  layout.cache_bytes = layout.block_bytes * blocks;
  for (auto& [offset, page, count, shared_block_bytes] : layout.caches) {
    if (layout.bounds.is_in_arena(page.shape)) continue;
    const bool is_cross = page.shape.kind == CacheKind::kCross;
    count = is_cross ? pages : blocks;
    size_t& end = is_cross                 ? layout.cache_bytes
                  : shared_block_bytes > 0 ? in_block[page.shape.group]
                                           : pool_end;
    offset = end;
    end += page.bytes() * (shared_block_bytes > 0 ? 1 : count);
  }
  layout.hidden_offset = layout.cache_bytes;
  layout.cache_bytes += layout.hidden_row_bytes * blocks;
}

}  // namespace tenon
