#include "backend/host/host_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include <bit>
#include <functional>
#include "backend/adapter_slots.h"
#include "backend/host/plain_rows.h"
#include "backend/host/sizing.h"
#include "base/error.h"

namespace tenon {

namespace {

int rotary_position(const StepRow& row, const RopeSections& sections, int pair) {
  return row.position + (sections.empty() ? 0 : row.rope_shift.at(sections.axis_of(pair)));
}

// A table that no product reads is not packed, so that an entry's values lie together.
std::vector<bool> tables_by_row(const Program& program) {
  std::vector<bool> by_row(program.weights.size());
  for (const Op& op : program.ops) {
    if (const auto* embed = std::get_if<op::Embed>(&op))
      by_row[embed->table] = !program.weights[embed->table].format.is_quantized();
  }
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<op::Linear>(&op)) by_row[linear->weight] = false;
  }
  return by_row;
}

}  // namespace

HostBackend::HostBackend(const Program& program, const RankLayout& layout, Communicator& communicator,
                         host::Tail tail)
    : program_(program),
      layout_(layout),
      communicator_(communicator),
      memory_(layout.total_bytes()),
      arena_(memory_.data() + layout.weights_bytes),
      owners_(std::max({layout.bounds.tokens, layout.bounds.encoder.inputs, layout.bounds.encoder.hidden})),
      slots_(layout.bounds.tokens),
      is_by_row_(tables_by_row(program)),
      tail_(std::move(tail)) {}

int HostBackend::live_rows(Rows kind) const {
  switch (kind) {
    case Rows::kTokens:
      break;
    case Rows::kLogits:
      return chunk_.size();
    case Rows::kRouted:
      return static_cast<int>(step_->rows.size()) * program_.experts_per_token;
    case Rows::kOne:
      return 1;
    case Rows::kWithMedia:
      return static_cast<int>(step_->lists[kRowsWithMedia].size());
    case Rows::kInputs:
      return step_->encoder_rows.inputs;
    case Rows::kHidden:
      return step_->encoder_rows.hidden;
    case Rows::kFeatures:
      return step_->encoder_rows.features;
  }
  return static_cast<int>(step_->rows.size());
}

RowsView HostBackend::tensor(TensorId id) const {
  if (id == kNone) return {};
  const auto [rows, width, element] = program_.tensors[id];
  const auto [offset, stride, type] = layout_.tensors[id];
  return {reinterpret_cast<float*>(arena_ + offset), stride, live_rows(rows), width};
}

MatrixView HostBackend::matrix(WeightId id) const {
  const Weight& weight = program_.weights[id];
  return {memory_.data() + layout_.weights[id], layout_.bounds.weight_type, weight.padded_channels(),
          weight.inputs, weight.format};
}

float* HostBackend::vector(WeightId id) const {
  return id == kNone ? nullptr : reinterpret_cast<float*>(memory_.data() + layout_.weights[id]);
}

RoutesView HostBackend::routes(const op::Routes& tensors) const {
  const auto indices = [&](TensorId id) { return reinterpret_cast<int*>(tensor(id).data); };
  return {tensor(tensors.starts).width - 1, program_.experts_per_token, indices(tensors.places),
          tensor(tensors.shares),           indices(tensors.starts),    indices(tensors.sources)};
}

LinearOperands HostBackend::product(TensorId in, WeightId weight, WeightId bias, TensorId out) const {
  const Weight& stored = program_.weights[weight];
  return {.in = tensor(in),
          .weight = matrix(weight),
          .gated = stored.gated,
          .bias = vector(bias),
          .out = tensor(out),
          .order = vector(stored.order),
          .blocks = reinterpret_cast<numeric::InputBlock*>(scratch()),
          .channel_scales = vector(stored.channel_scales),
          .rounded = {reinterpret_cast<float*>(scratch()), tensor(in).stride, 0, stored.inputs}};
}

int HostBackend::slot_of(Rows kind, int row) const {
  if (kind == Rows::kLogits) return step_->adapter_of(step_->logit_rows[chunk_.begin + row]);
  return step_->adapter_of(kind == Rows::kWithMedia ? step_->lists[kRowsWithMedia][row] : row);
}

// Those of the current op.
AdapterOperands HostBackend::adapters(TensorId out) {
  if (!has_adapters_ || !layout_.adapts(op_index_)) return {};
  const Rows kind = program_.tensors[out].rows;
  const auto [parts, offset] = layout_.adapted[op_index_];
  AdapterOperands operands{.memory = memory_.data() + layout_.slot_offset(0),
                           .slot_bytes = layout_.slot_bytes,
                           .op = op_index_,
                           .parts = parts,
                           .type = layout_.bounds.weight_type,
                           .deltas = {reinterpret_cast<float*>(arena_ + offset), 0,
                                      std::min(host::kMostRoundedRows, layout_.bounds.rows(kind))}};
  for (int row = 0; row < live_rows(kind); ++row) {
    slots_[row] = slot_of(kind, row);
    if (operands.slots == nullptr && operands.changes(slots_[row])) operands.slots = slots_.data();
  }
  return operands.slots != nullptr ? operands : AdapterOperands{};
}

// The entry's row of `down` is what a product's `down` would give.
void HostBackend::adapt_entry(const AdapterOperands& adapters, int slot, int entry, RowsView row) {
  const int rank = adapters.entry(slot).rank;
  const RowsView low{adapters.deltas.data, 0, 1, rank};
  unpack(adapters.down(slot, entry + 1, rank), entry, low.data);
  linear({.in = low,
          .weight = adapters.up(slot, row.width),
          .residual = row,
          .out = row,
          .rounded = {low.data + round_up(rank, kPanel), 0, 1, rank}});
}

CacheView HostBackend::cache(CacheId id) const {
  const RankLayout::CachePlace& place = layout_.caches[id];
  return {arena_ + layout_.offset_of(place), place.page, place.blocks, place.shared_block_bytes};
}

float* HostBackend::cached_features(size_t row) const {
  return reinterpret_cast<float*>(arena_ + layout_.arena_bytes) + row * layout_.bounds.feature_width;
}

float* HostBackend::kept_hidden(size_t row) const {
  std::byte* cache = arena_ + layout_.cache_offset();
  return reinterpret_cast<float*>(cache + layout_.hidden_offset + row * layout_.hidden_row_bytes);
}

void HostBackend::store_weight(WeightId weight, Range channels, const std::byte* rows) {
  if (is_by_row_[weight]) {
    host::store_rows(matrix(weight), channels, rows);
  } else if (program_.weights[weight].kind == Weight::Kind::kMatrix) {
    pack(matrix(weight), channels, rows);
  } else {
    std::memcpy(vector(weight) + channels.begin, rows, sizeof(float) * channels.size());
  }
}

RowsView HostBackend::run_encoder(const Step& pass, int op, Range band) {
  const auto [inputs, hidden, features] = pass.encoder_rows;
  const EncoderRows& most = layout_.bounds.encoder;
  TENON_ASSERT(inputs <= most.inputs && hidden <= most.hidden && features <= most.features);
  band_ = band;
  replay(pass, {op, op + 1});
  return tensor(program_.features);
}

void HostBackend::store_features(FeatureBlocks blocks, RowsView features) {
  if (!program_.reads_features) return;
  TENON_ASSERT(features.width == layout_.bounds.feature_width);
  layout_.bounds.for_feature_runs(blocks, features.rows, [&](Range rows, int place) {
    for (int row = rows.begin; row < rows.end; ++row)
      std::ranges::copy(features[row], cached_features(place++));
  });
}

void HostBackend::store_adapter(int slot, const AdapterWeights& weights) {
  std::byte* memory = memory_.data() + layout_.slot_offset(slot);
  const std::vector<AdapterEntry> entries =
      fill_slot(program_, layout_, weights, 1, [&](const SlotMatrix& matrix) {
        pack({memory + matrix.offset, layout_.bounds.weight_type, matrix.channels, matrix.inputs},
             {0, matrix.channels}, matrix.rows.data());
      });
  std::ranges::copy(std::as_bytes(std::span(entries)), memory);
}

void HostBackend::run_body(const Step& step) {
  TENON_ASSERT(std::ssize(step.rows) <= layout_.bounds.tokens);
  const Range body = program_.pass(step.drafts).body;
  is_narrowed_ = tail_.begin != kNone && !step.drafts && step.logit_rows.size() < step.rows.size();
  replay(step, {body.begin, is_narrowed_ ? tail_.begin : body.end});
  if (!is_narrowed_ || step.logit_rows.empty()) return;
  TENON_ASSERT(std::ranges::is_sorted(step.logit_rows));
  for (const TensorId input : tail_.inputs) {
    const RowsView rows = tensor(input);
    for (int row = 0; row < std::ssize(step.logit_rows); ++row)
      std::memmove(rows.row(row), rows.row(step.logit_rows[row]), sizeof(float) * rows.width);
  }
  host::keep_logit_rows(step, narrowed_);
  replay(narrowed_, {tail_.begin, body.end});
}

RowsView HostBackend::run_head(const Step& step, Range chunk) {
  TENON_ASSERT(chunk.size() <= layout_.bounds.logit_rows);
  chunk_ = chunk;
  const Program::Pass pass = program_.pass(step.drafts);
  replay(is_narrowed_ ? narrowed_ : step, pass.head);
  return tensor(pass.logits);
}

RowsView HostBackend::probed(TensorId id) const {
  return tensor(id).slice({0, layout_.bounds.rows(program_.tensors[id].rows)});
}

void HostBackend::replay(const Step& step, Range ops) {
  step_ = &step;
  has_adapters_ = step.has_adapters();
  uint64_t done = ops_done_.load(std::memory_order_relaxed);
  for (int index = ops.begin; index < ops.end; ++index) {
    op_index_.store(index, std::memory_order_relaxed);
    std::visit([this](const auto& op) { run(op); }, program_.ops[index]);
    ops_done_.store(++done, std::memory_order_relaxed);
  }
  op_index_.store(kNone, std::memory_order_relaxed);
}

template <typename Work>
void HostBackend::for_each_row(int rows, const Work& work) {
  share_rows(rows, 4, [&work](Range some) {
    for (int row = some.begin; row < some.end; ++row) work(row);
  });
}

int HostBackend::key_of(const op::Embed& op, int row) const {
  if (op.key == op::Embed::Key::kListed) return step_->lists[op.list][row];
  const StepRow& input = step_->rows[row];
  if (op.key == op::Embed::Key::kPosition) return input.position;
  return op.key == op::Embed::Key::kTokenOrFiller && input.token < 0 ? op.filler : input.token;
}

void HostBackend::run(const op::Embed& op) {
  const RowsView out = tensor(op.out);
  // A replica of an encoder has the whole table, whatever its seat.
  const bool alone = op.entries.size() == 1;
  const int rank = alone ? 0 : program_.seat.rank;
  const float scale = op.scale_in(layout_.bounds.weight_type);
  const AdapterOperands adapted = adapters(op.out);
  const auto embed = [&](int row) {
    const int key = key_of(op, row);
    owners_[row] = Communicator::kEveryRank;
    if (key >= 0) {
      const auto owner = std::ranges::find_if(op.entries, [&](Range owned) { return owned.contains(key); });
      TENON_ASSERT(owner != op.entries.end());
      owners_[row] = static_cast<int>(owner - op.entries.begin());
      if (owners_[row] != rank) return;
      if (is_by_row_[op.table]) {
        host::load_row(matrix(op.table), key - owner->begin, out.row(row));
      } else {
        unpack(matrix(op.table), key - owner->begin, out.row(row));
      }
      if (adapted.slots != nullptr && adapted.changes(adapted.slots[row]))
        adapt_entry(adapted, adapted.slots[row], key - owner->begin, out.slice({row, row + 1}));
      const float factor =
          op.factors == kNone ? scale : scale * std::bit_cast<float>(step_->lists[op.factors][row]);
      if (factor == 1) return;
      for (float& x : out[row]) x *= factor;
    } else if (op.key == op::Embed::Key::kListed) {
      std::ranges::fill(out[row], 0.0F);
    } else {
      std::copy_n(cached_features(embedded_row(key)), out.width, out.row(row));
    }
  };
  // An adapter's product takes the threads and the scratch.
  if (adapted.slots != nullptr) {
    for (int row = 0; row < out.rows; ++row) embed(row);
  } else {
    for_each_row(out.rows, embed);
  }
  if (!alone) communicator_.gather_rows(rank, out, owners_);
}

void HostBackend::run(const op::Add& op) {
  const RowsView left = tensor(op.left);
  const RowsView right = tensor(op.right);
  const RowsView out = tensor(op.out);
  float share = 1;
  if (op.gate != kNone) share = static_cast<float>(std::tanh(double{*vector(op.gate)}));
  if (op.complement) share = 1 - share;
  for (int row = 0; row < out.rows && op.rows != kNone; ++row) std::ranges::copy(left[row], out.row(row));
  for_each_row(right.rows, [&](int i) {
    const int row = op.rows == kNone ? i : step_->lists[op.rows][i];
    std::ranges::transform(left[row], right[i], out.row(row),
                           [share](float x, float y) { return x + share * y; });
  });
}

void HostBackend::run(const op::AddFeatures& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    if (const TokenId token = step_->rows[row].token; token < 0) {
      const std::span features(cached_features(embedded_row(token)) + op.column,
                               static_cast<size_t>(out.width));
      std::ranges::transform(in[row], features, out.row(row), std::plus());
    } else {
      std::ranges::copy(in[row], out.row(row));
    }
  }
}

void HostBackend::run(const op::Elementwise& op) {
  ElementwiseOperands operands{.in = tensor(op.in),
                               .activation = op.activation,
                               .factor = tensor(op.factor).from_column(op.factor_column),
                               .out = tensor(op.out)};
  if (op.low != kNone) operands.low = *vector(op.low);
  if (op.high != kNone) operands.high = *vector(op.high);
  elementwise(operands);
}

void HostBackend::run(const op::PoolRows& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  const float* bias = vector(op.bias);
  const float* gain = vector(op.gain);
  TENON_ASSERT(in.rows == out.rows * op.group);
  for (int row = 0; row < out.rows; ++row) {
    const std::span<float> sums = out[row];
    std::ranges::fill(sums, 0.0F);
    for (int member = 0; member < op.group; ++member)
      std::ranges::transform(sums, in[row * op.group + member], sums.begin(), std::plus());
    for (int i = 0; i < out.width; ++i)
      sums[i] = gain != nullptr ? (sums[i] * op.scale - bias[i]) * gain[i] : sums[i] * op.scale;
  }
}

void HostBackend::run(const op::Pick& op) {
  if (op.probes && !step_->probes) return;
  const RowsView out = tensor(op.out);
  TENON_ASSERT(op.list == kNone || std::ssize(step_->lists[op.list]) == int64_t{out.rows} * op.group);
  for (int row = 0; row < out.rows; ++row) {
    for (const auto& [id, columns, member, column, step] : op.parts) {
      const RowsView in = tensor(id);
      const int source = op.list == kNone ? row : step_->lists[op.list][row * op.group + member];
      float* target = out.row(row) + column;
      for (int i = columns.begin; i < columns.end; ++i, target += step)
        *target = source == kNone ? 0 : in[source][i];
    }
  }
}

void HostBackend::run(const op::LoadInputs& op) {
  const RowsView out = tensor(op.out);
  TENON_ASSERT(std::ssize(step_->inputs) == int64_t{out.rows} * out.width);
  for (int row = 0; row < out.rows; ++row) {
    std::copy_n(&step_->inputs[static_cast<size_t>(row) * out.width], out.width, out.row(row));
  }
}

void HostBackend::run(const op::LoadFeatures& op) {
  const RowsView out = tensor(op.out);
  const size_t first = static_cast<size_t>(step_->fill.slot) * layout_.bounds.feature_block_rows;
  for (int row = 0; row < out.rows; ++row) std::copy_n(cached_features(first + row), out.width, out.row(row));
}

void HostBackend::run(const op::Norm& op) {
  norm({tensor(op.in), vector(op.gain), vector(op.bias), op.epsilon, tensor(op.out),
        program_.weights[op.gain].channels(), tensor(op.residual),
        op.scale != kNone ? *vector(op.scale) : 1});
}

void HostBackend::run(const op::Linear& op) {
  LinearOperands operands = product(op.in, op.weight, op.bias, op.out);
  operands.activation = op.activation;
  operands.limit = op.limit;
  operands.scale = op.scale;
  operands.residual = tensor(op.residual).from_column(op.residual_column);
  operands.adapters = adapters(op.out);
  if (RowsView& deltas = operands.adapters.deltas; operands.adapters.slots != nullptr) {
    deltas.stride = host::row_stride(operands.weight.channels);
    if (!operands.weight.rounds_inputs()) operands.rounded.data = deltas.row(deltas.rows);
  }
  if (is_encoding()) {
    for (RowsView* view : {&operands.in, &operands.residual, &operands.out}) {
      if (view->data != nullptr) *view = view->slice(band_);
    }
  }
  if (operands.out.rows > 0) linear(operands);
}

void HostBackend::run(const op::Route& op) {
  const host::RouteOperands operands{tensor(op.logits), op.routing, vector(op.choice_bias),
                                     vector(op.expert_scales), routes(op.routes)};
  choose_experts(operands);
  host::group_by_expert(operands.routes);
}

void HostBackend::run(const op::ExpertLinear& op) {
  ExpertOperands operands{product(op.in, op.weight, op.bias, op.out), routes(op.routes)};
  LinearOperands& first = operands.first;
  first.activation = op.activation;
  first.limit = op.limit;
  if (program_.tensors[op.in].rows != Rows::kRouted) {
    operands.tokens = first.in;
    first.in.data = reinterpret_cast<float*>(scratch());
    first.in.rows = first.out.rows;
    if (first.weight.format.has_integer_products()) first.in.stride = 0;
  }
  expert_linear(operands);
}

void HostBackend::run(const op::MixExperts& op) {
  mix_experts({tensor(op.in), routes(op.routes), tensor(op.residual).from_column(op.residual_column),
               tensor(op.out)});
}

void HostBackend::run(const op::RopeAngles& op) {
  const RowsView out = tensor(op.out);
  const int pairs = out.width / 2;
  const bool is_listed = op.positions != kNone;
  for_each_row(out.rows, [&](int row) {
    const int is_long = is_listed ? 0 : step_->rows[row].is_long;
    for (int pair = 0; pair < pairs; ++pair) {
      const int position = is_listed ? step_->lists[op.positions][row * op.axes + pair * op.axes / pairs]
                                     : rotary_position(step_->rows[row], op.sections, pair);
      // The angle is rounded to a float, as it was in training.
      const double angle = static_cast<float>(position) * op.frequencies[is_long * pairs + pair];
      out[row][pair] = static_cast<float>(std::cos(angle)) * op.magnitudes.at(is_long);
      out[row][pairs + pair] = static_cast<float>(std::sin(angle)) * op.magnitudes.at(is_long);
    }
  });
}

void HostBackend::run(const op::CacheWrite& op) {
  write_cache({step_, tensor(op.qkv), cache(op.cache), op.query_heads, op.query_scale, tensor(op.angles),
               vector(op.query_gain), vector(op.key_gain), op.epsilon, op.kv_heads, op.values_are_keys,
               vector(op.value_gain)});
}

void HostBackend::run(const op::Attention& op) {
  if (tensor(op.out).rows == 0) return;
  const std::span partials(
      reinterpret_cast<float*>(scratch()),
      host::scratch_bytes(program_, program_.ops[op_index_], layout_.bounds) / sizeof(float));
  attend({step_, tensor(op.qkv), cache(op.cache), op.query_heads, op.window, op.sparse, op.first_head,
          partials, tensor(op.out), op.bidirectional, op.soft_cap, vector(op.sinks),
          is_encoding() ? std::optional(band_) : std::nullopt, op.first_position, op.lookahead});
}

void HostBackend::run(const op::DeltaRule& op) {
  delta_rule({step_, tensor(op.in), tensor(op.gates), layout_.state(op.state, arena_), vector(op.convolution),
              vector(op.log_rates), vector(op.step_bias), vector(op.gain), op.epsilon, tensor(op.out)});
}

void HostBackend::run(const op::Gather& op) {
  if (tensor(op.in).rows == 0) return;
  communicator_.gather_columns(program_.seat.rank, tensor(op.in), tensor(op.out));
}

void HostBackend::run(const op::SelectLogitRows& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    std::copy_n(in.row(step_->logit_rows[chunk_.begin + row]), out.width, out.row(row));
  }
}

void HostBackend::run(const op::PoolTokens& op) {
  const RowsView out = tensor(op.out);
  share_rows(out.rows, 1, [&](Range some) {
    for (int index = some.begin; index < some.end; ++index) {
      const int logit_row = chunk_.begin + index;
      const RowsView text =
          tensor(op.in).slice({step_->lists[kPooledFrom][logit_row], step_->logit_rows[logit_row] + 1});
      const ColumnPool pool{op.method, text.rows};
      const std::span<float> totals = out[index];
      std::ranges::copy(text[pool.begin()], totals.begin());
      for (int row = pool.begin() + 1; row < pool.end(); ++row)
        std::ranges::transform(totals, text[row], totals.begin(),
                               [=](float total, float x) { return pool.add(total, row, x); });
      for (float& total : totals) total /= pool.divisor();
    }
  });
}

void HostBackend::run(const op::AdjustLogits& op) {
  const RowsView logits = tensor(op.logits);
  scale_logits(logits, op.scale, op.soft_cap);
  for (int row = 0; row < logits.rows; ++row) {
    for (const int token : op.banned) logits[row][token] = -std::numeric_limits<float>::infinity();
  }
}

void HostBackend::run(const op::SpreadLogits& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  const std::span<const float> sources(vector(op.sources), out.width);
  for (int row = 0; row < out.rows; ++row) {
    std::ranges::transform(sources, out.row(row), [logits = in[row]](float source) {
      return source < 0 ? -std::numeric_limits<float>::infinity() : logits[static_cast<size_t>(source)];
    });
  }
}

void HostBackend::run(const op::RecallHidden& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    const int before = step_->hidden[row].before;
    if (before == kNone) {
      std::ranges::fill(out[row], 0.0F);
    } else {
      std::copy_n(before >= 0 ? kept_hidden(before) : in.row(HiddenLink::step_row(before)), out.width,
                  out.row(row));
    }
  }
}

void HostBackend::run(const op::KeepHidden& op) {
  const RowsView in = tensor(op.in);
  for (int row = 0; row < in.rows; ++row) {
    if (const int keep = step_->hidden[row].keep; keep != kNone)
      std::ranges::copy(in[row], kept_hidden(keep));
  }
}

void HostBackend::run(const op::Send& op) { communicator_.send(program_.seat.rank, tensor(op.in)); }

void HostBackend::run(const op::Receive& op) { communicator_.receive(program_.seat.rank, tensor(op.out)); }

}  // namespace tenon
