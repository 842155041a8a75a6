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

// What an op needs while it runs. One that carries constants has those instead.
struct Scratch {
  const Program& program;
  const Bounds& bounds;
  int index;

  size_t rows_of(TensorId id) const { return bounds.rows(program.tensors[id].rows); }
  size_t copy_of_inputs(TensorId in, TensorId out) const {
    return sizeof(Half) * row_stride(program.tensors[in].width) * rows_of(out);
  }

  size_t operator()(const op::Linear& op) const {
    if (has_fp8_inputs(program, index, bounds)) {
      return fp8_codes_offset(bounds.rows(program.tensors[op.in].rows)) +
             sizeof(Half) * Fp8Rows::halves(program.tensors[op.in].width) * rows_of(op.in);
    }
    return program.weights[op.weight].order != kNone ? copy_of_inputs(op.in, op.out) : 0;
  }

  size_t operator()(const op::Route& op) const { return sizeof(int) * rows_of(op.routes.sources); }

  size_t operator()(const op::ExpertLinear& op) const {
    const bool is_ready =
        program.tensors[op.in].rows == tenon::Rows::kRouted && program.weights[op.weight].order == kNone;
    return is_ready ? 0 : copy_of_inputs(op.in, op.out);
  }

  size_t operator()(const op::Attention& op) const {
    const CacheShape& cache = program.caches[op.cache];
    host::check_head_size(cache.head_size);
    return sizeof(float) * spread_slots(cache.kind, bounds) * op.query_heads *
           (kSlotHeader + round_up(cache.head_size, kTile));
  }

  size_t operator()(const op::DeltaRule& op) const {
    return sizeof(float) * DeltaRule::prepared_floats({program.states[op.state]}) *
           (bounds.tokens + size_t{1} * bounds.sequences * bounds.logged_rows);
  }
  size_t operator()(const OneOf<op::RopeAngles, op::AdjustLogits> auto& /*op*/) const {
    return describe(program, program.ops[index]).constants.size();
  }

  size_t operator()(const OneOf<op::Embed, op::Add, op::AddFeatures, op::Elementwise, op::PoolRows, op::Pick,
                                op::LoadInputs, op::LoadFeatures, op::Norm, op::MixExperts, op::CacheWrite,
                                op::Gather, op::SelectLogitRows, op::PoolTokens, op::SpreadLogits,
                                op::RecallHidden, op::KeepHidden, op::Send, op::Receive> auto& /*op*/) const {
    return 0;
  }
};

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
  return std::visit(Scratch{program, bounds, static_cast<int>(&op - program.ops.data())}, op);
}

size_t adapter_scratch_bytes(const Program& program, const Op& op, const Bounds& bounds) {
  const auto* linear = std::get_if<op::Linear>(&op);
  if (linear == nullptr) return 0;
  const TensorShape out = program.tensors[linear->out];
  const int sums = out.element == Element::kFloat ? 0 : program.weights[linear->weight].padded_channels();
  return (sizeof(Half) * AdapterParts::kMost * bounds.adapter_rank + sizeof(float) * sums) *
         std::min(kMostAdaptedRows, bounds.rows(out.rows));
}

size_t block_alignment(const PageGeometry& page) {
  const Cache cache{.padded_size = page.shape.head_size,
                    .code = is_scaled(page.type) ? Code::kInt8 : Code::kPlain};
  return sizeof(Half) * cache.unit_halves();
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
  // Two keys, its positions, a logit row and a step's lists; and the pages that it sees.
  const size_t groups = bounds.cache_groups.size();
  const size_t row = (5 + kRopeAxes + (bounds.pools ? kPositionIds : 0)) * sizeof(int) +
                     groups * sizeof(CachePlace) + sizeof(DeviceSample) + sizeof(VisiblePage) * bounds.items +
                     (bounds.recent_hidden > 0 ? sizeof(HiddenLink) : 0) +
                     (bounds.adapter_slots > 0 ? 3 * sizeof(int) : 0);
  // Beyond sequence_blocks(), a sequence may list the blocks of its snapshots.
  const size_t states = bounds.state_blocks == 0 ? 0
                                                 : (sizeof(int) + sizeof(StateRun)) * bounds.tokens +
                                                       sizeof(BlockId) * (StateUse::kMostSaves - 1) *
                                                           bounds.state_blocks * bounds.sequences;
  const size_t kind_of_attention = task_list_bytes(bounds.tokens) + sizeof(int) * bounds.tokens;
  return row * bounds.tokens + states + (groups + kMostTaskLists) * kind_of_attention +
         (bounds.cache_groups.front().transient ? sizeof(BlockId) * bounds.step_blocks() : 0) +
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
    if (const auto* angles = std::get_if<op::RopeAngles>(&op))
      list = std::max(list, rows_of(angles->out) * angles->axes);
    if (const auto* load = std::get_if<op::LoadInputs>(&op))
      inputs = rows_of(load->out) * program.tensors[load->out].width;
  }
  const size_t places = bounds.pass_pieces > 1 ? sizeof(CachePlace) * hidden : 0;
  // A row may be a window by itself.
  return sizeof(int) * kMaxLists * list + sizeof(float) * inputs + places + task_list_bytes(hidden) +
         sizeof(VisiblePage) * hidden + kTableSlack * bounds.pass_pieces;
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
    bytes += pass_table_bytes(program, bounds) + bounds.output_bytes();
  }
  if (program.seat.rank == 0) bytes += 2 * exchange_bytes(program, layout);
  if (program.logits == kNone) return bytes;
  return bytes + (program.seat.stages + 1) * (step_table_bytes(bounds) + sizeof(Sampled) * bounds.tokens) +
         sizeof(float) * kHostLogitRows * layout.tensors[program.logits].stride +
         layout.sampler_threads * host::sampler_bytes(program.tensors[program.logits].width);
}

}  // namespace tenon::gpu
