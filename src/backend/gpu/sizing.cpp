#include "backend/gpu/sizing.h"

#include <bit>

#include "backend/gpu/fusion.h"
#include "backend/gpu/operands.h"
#include "backend/gpu/sample_scratch.h"
#include "backend/host/sizing.h"
#include "backend/numeric.h"
#include "graph/description.h"

namespace tenon::gpu {
namespace {

static_assert(kTile == kPanel && kMaxHeadSize == host::kMaxHeadSize);

// Each section of the tables is aligned. It also covers the few pages that a piece's rows see.
constexpr size_t kTableSlack = 1024;

// The start-up check's digest, and the flag of a kernel that gives up a wait.
constexpr size_t kCheckBytes = sizeof(uint64_t) * Digest::kMostParts + sizeof(int);

// A graph's lists of tasks and of wide tasks are each padded to the most that they could be.
size_t task_list_bytes(int rows) {
  return sizeof(AttentionTask) * (2 * rows + kMostLanes) + sizeof(AttentionMerge) * kMostLanes;
}

size_t bytes_of(const Program& program, const RankLayout& layout, TensorId id) {
  return size_of(layout.tensors[id].type) * layout.tensors[id].stride *
         layout.bounds.rows(program.tensors[id].rows);
}

}  // namespace

// Whole cache lines.
size_t row_stride(int width) { return round_up(width, kDepth); }

size_t weight_bytes(const Weight& weight, const Bounds& /*bounds*/) {
  const int channels = weight.stored_channels();
  if (weight.kind == Weight::Kind::kVector) return round_up(sizeof(float) * channels, kAlignment);
  const Matrix matrix{nullptr, channels, weight.inputs, Codes::of(weight.format)};
  return round_up(sizeof(Half) * matrix.panel_offset(channels / kTile), kAlignment);
}

PageGeometry page_geometry(const CacheShape& shape, const Bounds& bounds) {
  return host::page_geometry({shape.kind, shape.heads, round_up(shape.head_size, kTile), shape.group},
                             bounds);
}

// A row that finds no slots is walked by a few blocks while the device waits, so there are enough for a
// million positions, which is more than most caches hold.
int spread_slots(CacheKind group, const Bounds& bounds) {
  constexpr int kUsualSlots = 8192;
  if (group == CacheKind::kEncoder) return 0;
  const int segments =
      ceil_div(group == CacheKind::kCross ? bounds.encoder.features : bounds.max_length, numeric::kSegment);
  return std::max(2 * segments, std::min(kUsualSlots, std::min(bounds.sequences, kMostLanes) * segments));
}

size_t scratch_bytes(const Program& program, const Op& op, const Bounds& bounds) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    const int rows = bounds.rows(program.tensors[linear->in].rows);
    const int width = program.tensors[linear->in].width;
    if (has_fp8_inputs(program, static_cast<int>(&op - program.ops.data()), bounds))
      return fp8_codes_offset(rows) + sizeof(Half) * Fp8Rows::halves(width) * rows;
    return program.weights[linear->weight].order != kNone ? sizeof(Half) * row_stride(width) * rows : 0;
  }
  const auto* attention = std::get_if<op::Attention>(&op);
  if (attention == nullptr) return describe(program, op).constants.size();
  const auto [kind, heads, head_size, group] = program.caches[attention->cache];
  host::check_head_size(head_size);
  return sizeof(float) * spread_slots(kind, bounds) * attention->query_heads *
         (kSlotHeader + round_up(head_size, kTile));
}

size_t fp8_codes_offset(int rows) { return round_up(sizeof(float) * rows, kAlignment); }

int most_sample_parts(int vocabulary) {
  // Fewer would not repay the launches and the waits that spreading adds.
  constexpr int kLeastTokensInPart = 2048;
  return static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(vocabulary / kLeastTokensInPart, 1, kMostSampleParts)));
}

size_t sampler_scratch_bytes(const Program& program, const Bounds& bounds) {
  if (program.logits == kNone) return 0;
  const int vocabulary = program.tensors[program.logits].width;
  return sample_scratch_bytes(std::min(kMostSpreadRows, bounds.logit_rows), vocabulary,
                              most_sample_parts(vocabulary));
}

size_t counter_bytes(const Program& program, const Bounds& bounds) {
  int counters = std::min(kMostSpreadRows, bounds.logit_rows);
  for (const Op& op : program.ops) {
    if (const auto* attention = std::get_if<op::Attention>(&op))
      counters = std::max(counters, kMostLanes * attention->query_heads);
  }
  return sizeof(int) * counters;
}

size_t step_table_bytes(const Bounds& bounds) {
  // A key, a position, a logit row and two lists; and the pages that it sees.
  const size_t groups = bounds.cache_groups.size();
  const size_t row = 5 * sizeof(int) + groups * sizeof(CachePlace) + sizeof(DeviceSample) +
                     sizeof(VisiblePage) * bounds.items;
  return row * bounds.tokens + (groups + kMostTaskLists) * task_list_bytes(bounds.tokens) +
         (sizeof(BlockId) * bounds.sequence_blocks() + sizeof(LogitEdit) * kMostEdits) * bounds.sequences +
         kTableSlack;
}

size_t pass_table_bytes(const Program& program, const Bounds& bounds) {
  if (program.body_begin == 0) return 0;
  const int hidden = bounds.rows(tenon::Rows::kHidden);
  size_t list = std::max(bounds.rows(tenon::Rows::kInputs), hidden);
  size_t inputs = 0;
  const auto rows_of = [&](TensorId id) -> size_t { return bounds.rows(program.tensors[id].rows); };
  for (const Op& op : std::span(program.ops).first(program.body_begin)) {
    if (const auto* pick = std::get_if<op::Pick>(&op))
      list = std::max(list, rows_of(pick->out) * pick->group);
    if (const auto* load = std::get_if<op::LoadInputs>(&op))
      inputs = rows_of(load->out) * program.tensors[load->out].width;
  }
  const size_t places = bounds.encoder_batch > 1 ? sizeof(CachePlace) * hidden : 0;
  return sizeof(int) * kMaxLists * list + sizeof(float) * inputs + places + task_list_bytes(hidden) +
         kTableSlack * bounds.encoder_batch;
}

size_t upload_bytes(const RankLayout& layout) {
  return std::max(layout.staging_bytes / 2, sizeof(Half) * kTile * kDepth);
}

size_t exchange_bytes(const Program& program, const RankLayout& layout) {
  size_t most = 0;
  for (const Op& op : program.ops) {
    const OpDescription description = describe(program, op);
    if (!description.is_collective()) continue;
    for (const TensorId id : description.tensors) most = std::max(most, bytes_of(program, layout, id));
  }
  return most;
}

size_t handover_bytes(const Program& program, const RankLayout& layout) {
  for (const Op& op : program.ops) {
    if (const auto* send = std::get_if<op::Send>(&op)) return bytes_of(program, layout, send->in);
  }
  return 0;
}

size_t host_bytes(const Program& program, const RankLayout& layout) {
  const Bounds& bounds = layout.bounds;
  size_t bytes = layout.staging_threads * (layout.staging_bytes + 2 * upload_bytes(layout)) +
                 handover_bytes(program, layout) + kCheckBytes;
  const bool encodes_alone =
      std::ranges::none_of(std::span(program.ops).first(program.body_begin),
                           [&](const Op& op) { return describe(program, op).is_collective(); });
  if (program.body_begin > 0 && (program.seat.rank == 0 || encodes_alone)) {
    bytes += pass_table_bytes(program, bounds) + bounds.slot_bytes();
  }
  if (program.seat.rank == 0) bytes += 2 * exchange_bytes(program, layout);
  if (program.logits == kNone) return bytes;
  return bytes + (program.seat.stages + 1) * (step_table_bytes(bounds) + sizeof(Sampled) * bounds.tokens) +
         sizeof(float) * kHostLogitRows * layout.tensors[program.logits].stride +
         layout.sampler_threads * host::sampler_bytes(program.tensors[program.logits].width);
}

}  // namespace tenon::gpu
