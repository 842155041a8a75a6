#include "backend/gpu/rank.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/adapter_slots.h"
#include "backend/gpu/fusion.h"
#include "backend/gpu/sizing.h"
#include "base/bytes.h"
#include "base/error.h"
#include "graph/description.h"

namespace tenon::gpu {

Rank::Rank(Runtime& runtime, int device, std::byte* memory, const Program& program, const RankLayout& layout)
    : program_(program),
      layout_(layout),
      type_(layout.bounds.weight_type == DType::kF16 ? HalfType::kF16 : HalfType::kBF16),
      memory_(memory),
      arena_(memory + layout.weights_bytes),
      multiprocessors_(runtime.facts(device).multiprocessors),
      decodes_in_halves_(program.weights.size(), true),
      choices_(program.ops.size()),
      timed_out_(runtime, sizeof(int)),
      compute_(runtime, device),
      side_(runtime, device, true),
      feed_(runtime, device) {
  *timed_out_.as<int>() = 0;
  for (const auto& [offset, page, blocks, shared_block_bytes] : layout.caches) {
    const size_t most = block_alignment(page) * std::numeric_limits<int>::max();
    if (std::max(shared_block_bytes, page.bytes()) * blocks <= most) continue;
    throw UsageError(
        "a GPU addresses at most {} GiB of this model's KV cache; lower --gpu-memory-utilization",
        most / kGiB);
  }
  const std::vector<std::byte> zeros(layout.counters_bytes);
  compute_.transfer(counters(), zeros.data(), zeros.size());
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    const std::span constants = describe(program, program.ops[op]).constants;
    compute_.transfer(scratch(op), constants.data(), constants.size());
  }
  compute_.finish();
}

int Rank::live_rows(TensorId id) const {
  using Kind = tenon::Rows;
  switch (program_.tensors[id].rows) {
    case Kind::kTokens:
      break;
    case Kind::kLogits:
      return chunk_.size();
    case Kind::kRouted:
      return tables_->tokens.count * program_.experts_per_token;
    case Kind::kOne:
      return 1;
    case Kind::kWithMedia:
      return tables_->lists[kRowsWithMedia].count;
    case Kind::kInputs:
      return tables_->encoder_rows.inputs;
    case Kind::kHidden:
      return tables_->encoder_rows.hidden;
    case Kind::kFeatures:
      return tables_->encoder_rows.features;
  }
  return tables_->tokens.count;
}

// Empty if there is no such tensor, or if it has the other type.
template <typename Element>
Strided<Element> Rank::tensor(TensorId id, int first_row) const {
  if (id == kNone || size_of(layout_.tensors[id].type) != sizeof(Element)) return {};
  const auto [offset, stride, type] = layout_.tensors[id];
  return {reinterpret_cast<Element*>(arena_ + offset) + stride * first_row, static_cast<int>(stride)};
}

Rows Rank::from_column(TensorId id, int column, int first_row) const {
  Rows rows = tensor(id, first_row);
  if (rows.data != nullptr) rows.data += column;
  return rows;
}

RawTensor Rank::raw(TensorId id) const {
  const auto [offset, stride, type] = layout_.tensors[id];
  const auto halves = static_cast<int>(size_of(type) / sizeof(Half));
  return {{reinterpret_cast<Half*>(arena_ + offset), static_cast<int>(stride) * halves}, width(id) * halves};
}

template <typename T>
T* Rank::table(Tables::Section<T> section) const {
  return reinterpret_cast<T*>(arena_ + layout_.tables_offset + section.offset);
}

const float* Rank::vector(WeightId id) const {
  return id == kNone ? nullptr : reinterpret_cast<const float*>(weight(id));
}

Matrix Rank::matrix(WeightId id) const {
  const Weight& shape = program_.weights[id];
  return {reinterpret_cast<const Half*>(weight(id)), shape.padded_channels(), shape.inputs,
          Codes::of(shape.format), shape.format.bits() == 4 && decodes_in_halves_[id]};
}

Cache Rank::cache(CacheId id) const {
  const auto& [offset, page, blocks, shared_block_bytes] = layout_.caches[id];
  const Code code = page.type == DType::kFp8    ? Code::kFp8
                    : page.type == DType::kInt8 ? Code::kInt8
                                                : Code::kPlain;
  return {reinterpret_cast<Half*>(arena_ + layout_.offset_of(layout_.caches[id])),
          page.shape.heads,
          program_.caches[id].head_size,
          page.shape.head_size,
          page.block_size,
          code,
          blocks,
          shared_block_bytes > 0
              ? static_cast<int>((shared_block_bytes - page.bytes()) / block_alignment(page))
              : 0};
}

FloatRows Rank::cached_features(int first_row) const {
  return {reinterpret_cast<float*>(arena_ + layout_.arena_bytes + layout_.bounds.feature_bytes(first_row)),
          layout_.bounds.feature_width};
}

Rows Rank::kept_hidden() const {
  std::byte* cache = arena_ + layout_.cache_offset();
  return {reinterpret_cast<Half*>(cache + layout_.hidden_offset),
          static_cast<int>(layout_.hidden_row_bytes / sizeof(Half))};
}

const int* Rank::keys_of(const op::Embed& op) const {
  if (op.key == op::Embed::Key::kListed) return table(tables_->lists[op.list]);
  if (op.key == op::Embed::Key::kTokenOrFiller) return table(tables_->tokens_or_filler);
  return table(op.key == op::Embed::Key::kToken ? tables_->tokens : tables_->positions);
}

void Rank::upload_tables() const {
  TENON_ASSERT(tables_->bytes.size() <= layout_.tables_bytes);
  compute_.transfer(arena_ + layout_.tables_offset, tables_->bytes.data(), tables_->bytes.size());
}

void Rank::carry_tokens(const Sampled* sampled) const {
  for (const Tables::Section<int> keys : {tables_->tokens, tables_->tokens_or_filler})
    compute_.launch(CarryTokens{table(keys), keys.count, sampled_token(0), sampled});
}

Sample Rank::samples() const {
  const int rows = chunk_.size();
  int parts = sampler_choices_.for_rows(rows);
  if (parts == kUsualVariant) {
    const auto to_fill_device =
        static_cast<int>(std::bit_floor<unsigned>(multiprocessors_ / std::max(1, rows)));
    parts = std::clamp(to_fill_device, 1, most_sample_parts(width(program_.logits)));
  }
  return {.logits = tensor<float>(pass().logits),
          .rows = rows,
          .width = width(program_.logits),
          .samples = table(tables_->samples) + chunk_.begin,
          .sampled = sampled(),
          .edits = table(tables_->edits),
          .tokens = table(tables_->tokens),
          .token_rows = table(tables_->logit_rows) + chunk_.begin,
          .parts = rows <= kMostSpreadRows ? parts : 1,
          .scratch = arena_ + layout_.sampler_offset,
          .counters = counters()};
}

void Rank::copy_sampled(Sampled* to) const {
  compute_.transfer(to, sampled(), sizeof(Sampled) * chunk_.size());
}

RowsView Rank::copy_logits(Range rows_of_chunk, float* to) const {
  const FloatRows logits = tensor<float>(pass().logits, rows_of_chunk.begin);
  compute_.transfer(to, logits.data, sizeof(float) * logits.stride * rows_of_chunk.size());
  return {to, static_cast<size_t>(logits.stride), rows_of_chunk.size(), width(program_.logits)};
}

RowsView Rank::copy_activations(TensorId id, Range rows, float* to) const {
  compute_.launch(Convert{type_, tensor(id, rows.begin), {to, width(id)}, rows.size(), width(id), true});
  return {to, static_cast<size_t>(width(id)), rows.size(), width(id)};
}

void Rank::fetch_features(FeatureBlocks blocks, const Rank& encoder, Range rows) const {
  feed_.follow(encoder.compute_);
  layout_.bounds.for_feature_runs(blocks, rows.size(), [&](Range run, int place) {
    feed_.launch(Convert{type_, encoder.tensor(encoder.program_.features, rows.begin + run.begin),
                         cached_features(place), run.size(), layout_.bounds.feature_width, true});
  });
}

void Rank::store_features(FeatureBlocks blocks, RowsView features) const {
  TENON_ASSERT(features.width == layout_.bounds.feature_width);
  layout_.bounds.for_feature_runs(blocks, features.rows, [&](Range run, int place) {
    const int together = std::cmp_equal(features.stride, features.width) ? run.size() : 1;
    for (int row = 0; row < run.size(); row += together) {
      feed_.transfer(cached_features(place).row(row), features.row(run.begin + row),
                     layout_.bounds.feature_bytes(together));
    }
  });
  feed_.finish();
}

void Rank::store_adapter(int slot, const AdapterWeights& weights) const {
  const auto send = [&](size_t offset, std::span<const std::byte> bytes) {
    feed_.transfer(memory_ + layout_.slot_offset(slot) + offset, bytes.data(), bytes.size());
    feed_.finish();
  };
  const std::vector<AdapterEntry> entries =
      fill_slot(program_, layout_, weights, kRankGroup,
                [&](const SlotMatrix& matrix) { send(matrix.offset, matrix.rows); });
  send(0, std::as_bytes(std::span(entries)));
}

Adapters Rank::adapters(int op, TensorId out, int first_row) const {
  const tenon::Rows kind = program_.tensors[out].rows;
  const int* slots = kind == tenon::Rows::kLogits      ? table(tables_->logit_slots) + chunk_.begin
                     : kind == tenon::Rows::kWithMedia ? table(tables_->media_slots)
                                                       : table(tables_->slots);
  return {slots + first_row,
          memory_ + layout_.slot_offset(0),
          static_cast<int64_t>(layout_.slot_bytes),
          op,
          layout_.adapted[op].parts,
          layout_.bounds.adapter_rank};
}

void Rank::queue(int op) const {
  std::visit(
      [&]<typename Specific>(const Specific& specific) {
        // The stage sees to the others.
        if constexpr (!std::is_same_v<Specific, op::Gather> && !std::is_same_v<Specific, op::Send> &&
                      !std::is_same_v<Specific, op::Receive>) {
          queue(specific, op);
        }
      },
      program_.ops[op]);
}

void Rank::queue(const op::Embed& op, int index) const {
  // A replica of an encoder has the whole table, whatever its seat.
  const Range own = op.entries[op.entries.size() == 1 ? 0 : program_.seat.rank];
  const FloatRows features = op.key == op::Embed::Key::kToken ? cached_features(0) : FloatRows{};
  const Embed operands{
      type_,
      keys_of(op),
      live_rows(op.out),
      matrix(op.table),
      own.begin,
      own.end,
      op.scale_in(layout_.bounds.weight_type),
      features,
      tensor(op.out),
      op.factors != kNone ? reinterpret_cast<const float*>(table(tables_->lists[op.factors])) : nullptr};
  compute_.launch(operands);
  if (is_adapted(index)) compute_.launch(AdaptEmbed{adapters(index, op.out, 0), operands});
}

void Rank::queue(const op::AddFeatures& op, int /*index*/) const {
  FloatRows features = cached_features(0);
  features.data += op.column;
  compute_.launch(AddFeatures{type_, table(tables_->tokens), tensor(op.in), live_rows(op.out), width(op.out),
                              features, tensor(op.out)});
}

void Rank::queue(const op::Add& op, int /*index*/) const {
  if (op.rows != kNone) {
    compute_.launch(Copy{.sources = {{tensor(op.left), width(op.left)}},
                         .source_count = 1,
                         .rows = live_rows(op.left),
                         .to = tensor(op.out)});
  }
  compute_.launch(Add{type_, tensor(op.left), tensor(op.right), live_rows(op.right), width(op.out),
                      vector(op.gate), op.complement,
                      op.rows != kNone ? table(tables_->lists[op.rows]) : nullptr, tensor(op.out)});
}

void Rank::queue(const op::Elementwise& op, int /*index*/) const {
  compute_.launch(Elementwise{type_, tensor(op.in), live_rows(op.in), width(op.out), vector(op.low),
                              vector(op.high), op.activation, from_column(op.factor, op.factor_column),
                              tensor(op.out), width(op.in) == 1});
}

void Rank::queue(const op::PoolRows& op, int /*index*/) const {
  TENON_ASSERT(live_rows(op.in) == live_rows(op.out) * op.group);
  compute_.launch(PoolRows{type_, tensor(op.in), live_rows(op.out), width(op.out), op.group, op.scale,
                           vector(op.bias), vector(op.gain), tensor(op.out)});
}

void Rank::queue(const op::Pick& op, int /*index*/) const {
  if (op.probes && !tables_->bucket.probes) return;
  TENON_ASSERT(op.list == kNone || tables_->lists[op.list].count == int64_t{live_rows(op.out)} * op.group);
  for (const auto& [in, columns, member, column, step] : op.parts) {
    compute_.launch(Pick{from_column(in, columns.begin), columns.size(),
                         op.list != kNone ? table(tables_->lists[op.list]) + member : nullptr, op.group,
                         live_rows(op.out), step, from_column(op.out, column)});
  }
}

void Rank::queue(const op::LoadInputs& op, int /*index*/) const {
  TENON_ASSERT(tables_->inputs.count == int64_t{live_rows(op.out)} * width(op.out));
  compute_.launch(Convert{
      type_, tensor(op.out), {table(tables_->inputs), width(op.out)}, live_rows(op.out), width(op.out)});
}

void Rank::queue(const op::LoadFeatures& op, int /*index*/) const {
  if (live_rows(op.out) == 0) return;
  compute_.launch(Convert{type_, tensor(op.out),
                          cached_features(tables_->fill.slot * layout_.bounds.feature_block_rows),
                          live_rows(op.out), width(op.out)});
}

void Rank::queue(const op::Norm& op, int index) const {
  const bool fills_fp8 = gets_fp8_from_norm(program_, index + 1, layout_.bounds);
  const int run = program_.weights[op.gain].channels();
  if (width(op.in) == 0) return;
  compute_.launch(Norm{type_, tensor(op.in), live_rows(op.in), run, vector(op.gain), vector(op.bias),
                       op.epsilon, tensor(op.out), fills_fp8 ? fp8_rows(index + 1, 0) : Fp8Rows{},
                       width(op.in) / run, tensor(op.residual), vector(op.scale)});
}

Fp8Rows Rank::fp8_rows(int op, int first_row) const {
  const auto [rows, inputs, element] = program_.tensors[std::get<op::Linear>(program_.ops[op]).in];
  const Rows codes{reinterpret_cast<Half*>(scratch(op) + fp8_codes_offset(layout_.bounds.rows(rows))),
                   Fp8Rows::halves(inputs)};
  return {{codes.row(first_row), codes.stride}, reinterpret_cast<float*>(scratch(op)) + first_row};
}

Linear Rank::product_of(const OneOf<op::Linear, op::ExpertLinear> auto& op, Range rows) const {
  const Weight& stored = program_.weights[op.weight];
  return {.type = type_,
          .in = tensor(op.in, rows.begin),
          .rows = rows.size(),
          .weight = matrix(op.weight),
          .gated = stored.gated,
          .bias = vector(op.bias),
          .activation = op.activation,
          .limit = op.limit,
          .out = tensor(op.out, rows.begin),
          .logits = tensor<float>(op.out, rows.begin),
          .timed_out = timed_out_.as<int>(),
          .channel_scales = vector(stored.channel_scales)};
}

Linear Rank::product(int index, Range rows) const {
  const auto& op = std::get<op::Linear>(program_.ops[index]);
  Linear operands = product_of(op, rows);
  operands.scale = op.scale;
  operands.residual = from_column(op.residual, op.residual_column, rows.begin);
  operands.variant = choices_[index].for_rows(rows.size());
  if (has_fp8_inputs(program_, index, layout_.bounds)) {
    operands.fp8 = fp8_rows(index, rows.begin);
    operands.fills_fp8 = !gets_fp8_from_norm(program_, index, layout_.bounds);
  }
  return operands;
}

Linear Rank::expert_product(int index, int tokens) const {
  const auto& op = std::get<op::ExpertLinear>(program_.ops[index]);
  Linear operands = product_of(op, {0, tokens * program_.experts_per_token});
  operands.variant = choices_[index].for_rows(tokens);
  operands.experts = {program_.weights[op.weight].experts, tensor<int>(op.routes.starts).data};
  if (program_.tensors[op.in].rows != tenon::Rows::kRouted) {
    operands.experts.sources = tensor<int>(op.routes.sources).data;
    operands.experts.gathered = {reinterpret_cast<Half*>(scratch(index)), operands.in.stride};
  }
  return operands;
}

void Rank::queue_in_order(Linear operands, WeightId weight, int op) const {
  if (const WeightId order = program_.weights[weight].order; order != kNone) {
    const Rows reordered{reinterpret_cast<Half*>(scratch(op)), operands.in.stride};
    compute_.launch(Reorder{operands.in, operands.rows, operands.weight.inputs, vector(order), reordered,
                            operands.experts});
    operands.in = reordered;
    operands.experts.sources = nullptr;
  }
  compute_.launch(operands);
}

void Rank::queue(const op::Linear& op, int index) const { queue_product(index, {0, live_rows(op.out)}); }

// The product leaves its bare sums, so that every kernel for it serves, and a row without an adapter keeps
// its bits.
void Rank::queue_adapted(int index, Range rows) const {
  const auto& op = std::get<op::Linear>(program_.ops[index]);
  const Adapters own = adapters(index, op.out, rows.begin);
  const Rows low{reinterpret_cast<Half*>(arena_ + layout_.adapted[index].scratch),
                 AdapterParts::kMost * own.most_rank};
  Linear bare = product(index, rows);
  compute_.launch(AdaptDown{type_, own, bare.in, bare.rows, bare.weight.inputs, low});

  Linear rest = bare;
  rest.fp8 = {};
  rest.channel_scales = nullptr;
  bare.gated = false;
  bare.bias = nullptr;
  bare.activation = Activation::kIdentity;
  bare.scale = 1;
  bare.residual = bare.out = {};
  if (bare.logits.data == nullptr)
    bare.logits = {reinterpret_cast<float*>(low.row(bare.rows)), bare.weight.channels};
  queue_in_order(bare, op.weight, index);
  compute_.launch(AdaptUp{own, low, bare.logits, rest});
}

void Rank::queue_product(int op, Range rows) const {
  if (!is_adapted(op)) {
    queue_in_order(product(op, rows), std::get<op::Linear>(program_.ops[op]).weight, op);
    return;
  }
  const int parts = ceil_div(rows.size(), kMostAdaptedRows);
  for (int part = 0; part < parts; ++part) queue_adapted(op, share_of(rows.size(), parts, part) + rows.begin);
}

Route Rank::route(int index, int tokens) const {
  const auto& op = std::get<op::Route>(program_.ops[index]);
  return {.logits = tensor<float>(op.logits),
          .rows = tokens,
          .routing = op.routing,
          .choice_bias = vector(op.choice_bias),
          .expert_scales = vector(op.expert_scales),
          .chosen = reinterpret_cast<int*>(scratch(index)),
          .places = tensor<int>(op.routes.places).data,
          .shares = tensor<float>(op.routes.shares),
          .starts = tensor<int>(op.routes.starts).data,
          .sources = tensor<int>(op.routes.sources).data};
}

void Rank::queue(const op::Route& op, int index) const {
  Route operands = route(index, live_rows(op.logits));
  operands.cache_places = table(tables_->places.front());
  compute_.launch(operands);
}

void Rank::queue(const op::ExpertLinear& op, int index) const {
  queue_in_order(expert_product(index, live_rows(op.routes.places)), op.weight, index);
}

void Rank::queue(const op::MixExperts& op, int /*index*/) const {
  compute_.launch(MixExperts{type_, tensor(op.in), live_rows(op.out), width(op.out),
                             program_.experts_per_token, tensor<int>(op.routes.places).data,
                             tensor<float>(op.routes.shares), from_column(op.residual, op.residual_column),
                             tensor(op.out)});
}

void Rank::queue(const op::RopeAngles& op, int index) const {
  const Tables::Section<int> own = op.sections.empty() ? tables_->positions : tables_->rotary_positions;
  const Tables::Section<int> positions = op.positions != kNone ? tables_->lists[op.positions] : own;
  const int axes = op.sections.empty() ? op.axes : kRopeAxes;
  TENON_ASSERT(positions.count == live_rows(op.out) * axes);
  compute_.launch(RopeAngles{table(positions), live_rows(op.out),
                             reinterpret_cast<const float*>(scratch(index)), width(op.out) / 2,
                             op.magnitudes[0], tensor<float>(op.out), op.magnitudes[1], axes, op.sections});
}

CacheWrite Rank::cache_write(int index) const {
  const auto& op = std::get<op::CacheWrite>(program_.ops[index]);
  const CacheShape& shape = program_.caches[op.cache];
  const bool has_places = shape.kind != CacheKind::kCross && tables_->places[shape.group].count > 0;
  return {.type = type_,
          .qkv = tensor(op.qkv),
          .rows = live_rows(op.qkv),
          .query_heads = op.query_heads,
          .kv_heads = op.kv_heads,
          .query_scale = op.query_scale,
          .angles = tensor<float>(op.angles),
          .pairs = op.angles != kNone ? width(op.angles) / 2 : 0,
          .query_gain = vector(op.query_gain),
          .key_gain = vector(op.key_gain),
          .epsilon = op.epsilon,
          .cache = cache(op.cache),
          .places = has_places ? table(tables_->places[shape.group]) : nullptr,
          .page = shape.kind == CacheKind::kCross ? tables_->fill.page : 0,
          .values_are_keys = op.values_are_keys,
          .value_gain = vector(op.value_gain)};
}

bool Rank::writes_cache(int op) const { return tables_->has_lone_rows && can_write_cache(program_, op); }

void Rank::queue(const op::CacheWrite& /*op*/, int index) const {
  if (!writes_cache(index + 1)) compute_.launch(cache_write(index));
}

Attention Rank::attention(int index) const {
  const auto& op = std::get<op::Attention>(program_.ops[index]);
  const auto work = std::ranges::find(tables_->attention, AttentionKind::of(program_, op, layout_.bounds),
                                      &Tables::Tasks::kind);
  const auto [block, local_blocks, stride, head_step] = op.sparse;
  const bool causal = work->kind.cache == CacheKind::kSelf;
  const std::vector<int> groups = groups_with_window(layout_.bounds, work->kind.cache_window);
  const auto own_table =
      causal ? std::ranges::find(groups, program_.caches[op.cache].group) - groups.begin() : 0;
  return {.type = type_,
          .qkv = tensor(op.qkv),
          .cache = cache(op.cache),
          .query_heads = op.query_heads,
          .causal = causal,
          .window = op.window,
          .sparse = {block, local_blocks, stride, head_step, op.first_head},
          .span_ends = op.bidirectional ? table(work->span_ends) : nullptr,
          .soft_cap = op.soft_cap,
          .sinks = vector(op.sinks),
          .task_heads = work->task_heads,
          .tasks = table(work->tasks),
          .task_count = work->tasks.count,
          .wide_tasks = table(work->wide_tasks),
          .wide_count = work->wide_tasks.count,
          .merges = table(work->merges),
          .blocks = table(tables_->blocks) + own_table,
          .table_step = static_cast<int>(groups.size()),
          .slots = reinterpret_cast<float*>(scratch(index)),
          .counters = counters(),
          .out = tensor(op.out),
          .write = writes_cache(index) ? cache_write(index - 1) : CacheWrite{},
          .variant = choices_[index].for_rows(live_rows(op.out)),
          .timed_out = timed_out_.as<int>(),
          .first_position = op.first_position};
}

void Rank::queue(const op::Attention& /*op*/, int index) const { compute_.launch(attention(index)); }

void Rank::queue(const op::DeltaRule& op, int index) const {
  const StateView state = layout_.state(op.state, arena_);
  compute_.launch(DeltaRule{
      .type = type_,
      .in = tensor(op.in),
      .gates = tensor<float>(op.gates),
      .rows = live_rows(op.out),
      .state = state,
      .convolution = vector(op.convolution),
      .log_rates = vector(op.log_rates),
      .step_bias = vector(op.step_bias),
      .gain = vector(op.gain),
      .epsilon = op.epsilon,
      .runs = table(tables_->state_runs),
      .run_count = tables_->state_runs.count,
      .run_of_row = table(tables_->run_of_row),
      .blocks = table(tables_->blocks),
      .prepared = {reinterpret_cast<float*>(scratch(index)), DeltaRule::prepared_floats(state.geometry)},
      .out = tensor(op.out)});
}

void Rank::queue(const op::SelectLogitRows& op, int /*index*/) const {
  compute_.launch(Pick{tensor(op.in), width(op.in), table(tables_->logit_rows) + chunk_.begin, 1,
                       chunk_.size(), 1, tensor(op.out)});
}

void Rank::queue(const op::PoolTokens& op, int /*index*/) const {
  compute_.launch(PoolTokens{
      type_, tensor(op.in), width(op.in), op.method, table(tables_->lists[kPooledFrom]) + chunk_.begin,
      table(tables_->logit_rows) + chunk_.begin, chunk_.size(), tensor(op.out), tensor<float>(op.out)});
}

void Rank::queue(const op::SpreadLogits& op, int /*index*/) const {
  compute_.launch(SpreadLogits{tensor<float>(op.in), vector(op.sources), chunk_.size(), width(op.out),
                               tensor<float>(op.out)});
}

void Rank::queue(const op::RecallHidden& op, int /*index*/) const {
  compute_.launch(Pick{.in = kept_hidden(),
                       .width = width(op.out),
                       .list = table(tables_->hidden_before),
                       .rows = live_rows(op.out),
                       .out = tensor(op.out),
                       .other = tensor(op.in)});
}

void Rank::queue(const op::KeepHidden& op, int /*index*/) const {
  compute_.launch(Pick{.in = tensor(op.in),
                       .width = width(op.in),
                       .rows = live_rows(op.in),
                       .out = kept_hidden(),
                       .targets = table(tables_->hidden_keep)});
}

void Rank::queue(const op::AdjustLogits& op, int index) const {
  compute_.launch(AdjustLogits{tensor<float>(op.logits), chunk_.size(), width(op.logits), op.scale,
                               reinterpret_cast<const int*>(scratch(index)),
                               static_cast<int>(op.banned.size()), op.soft_cap});
}

}  // namespace tenon::gpu
