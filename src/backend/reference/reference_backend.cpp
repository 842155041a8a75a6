#include "backend/reference/reference_backend.h"

#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include <functional>
#include "backend/activations.h"
#include "backend/bf16_products.h"
#include "backend/host/plain_rows.h"
#include "backend/numeric.h"
#include "backend/reference/delta_rule.h"
#include "backend/reference/quantized.h"
#include "backend/reference/rows.h"

namespace tenon {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// One head's keys and values in one sequence, or in one page.
struct CachedHead {
  const CacheView& cache;
  std::function<BlockId(int position)> block_of;
  int head;

  std::byte* key(int position) const {
    const size_t row_bytes = size_of(cache.page.type) * cache.page.shape.head_size;
    return cache.tile(block_of(position), head, position) + row_bytes * (position % kPanel);
  }
  std::byte* value(int position) const { return key(position) + cache.page.key_bytes(); }

  // With an 8-bit type.
  float& key_scale(int position) const {
    std::byte* scales = cache.tile(block_of(position), head, position) + cache.page.scales_offset();
    return reinterpret_cast<float*>(scales)[position % kPanel];
  }
  float& value_scale(int position) const { return (&key_scale(position))[kPanel]; }
};

// One fused multiply-add after another, in ascending order.
float dot(std::span<const float> x, DType type, const std::byte* y) {
  float sum = 0;
  for (size_t k = 0; k < x.size(); ++k) sum = std::fma(x[k], load_element(type, y, k), sum);
  return sum;
}

// See backend/bf16_products.h.
float bf16_dot(std::span<const float> x, const std::byte* weights) {
  float sum = 0;
  for (size_t turn = 0; turn < round_up(x.size(), 2); ++turn) {
    const size_t k = turn ^ 1U;
    if (k < x.size()) sum = std::fma(numeric::round_input(x[k]), load_element(DType::kBF16, weights, k), sum);
  }
  return sum;
}

// With one channel of a matrix that is not quantized.
float plain_dot(std::span<const float> x, const MatrixView& matrix, int channel) {
  const std::byte* row = matrix.data + matrix.panel_bytes() / kPanel * channel;
  return matrix.rounds_inputs() ? bf16_dot(x, row) : dot(x, matrix.type, row);
}

// What one row's adapter adds to a product; see backend/adapter_rules.h.
class RowAdapter {
 public:
  RowAdapter(const LinearOperands& operands, int row) : parts_(operands.adapters.parts) {
    const AdapterOperands& adapters = operands.adapters;
    if (adapters.slots == nullptr || !adapters.changes(adapters.slots[row])) return;
    const int slot = adapters.slots[row];
    entry_ = adapters.entry(slot);
    up_ = adapters.up(slot, operands.weight.channels);
    const MatrixView down = adapters.down(slot, entry_.channels_before(), operands.in.width);
    for (int channel = 0; channel < entry_.channels_before(); ++channel)
      low_.push_back(chain(operands.in[row], down, channel, 0) + chain(operands.in[row], down, channel, 1));
  }

  float add_to(float sum, int channel) const {
    const int part = parts_.of(channel);
    if (!entry_.has(part)) return sum;
    return sum + plain_dot(std::span(low_).subspan(entry_.channels_before(part), entry_.rank), up_, channel);
  }

 private:
  // With every other pair of inputs, from the pair `first` on.
  static float chain(std::span<const float> x, const MatrixView& down, int channel, size_t first) {
    const size_t element = size_of(down.type);
    const std::byte* row = down.data + down.panel_bytes() / kPanel * channel;
    std::vector<float> inputs;
    std::vector<std::byte> weights;
    for (size_t k = 0; k < x.size(); ++k) {
      if (k / 2 % 2 != first) continue;
      inputs.push_back(x[k]);
      weights.insert(weights.end(), row + element * k, row + element * (k + 1));
    }
    return plain_dot(inputs, {weights.data(), down.type}, 0);
  }

  AdapterParts parts_;
  AdapterEntry entry_;
  MatrixView up_;
  std::vector<float> low_;
};

void rotate(std::span<float> head, std::span<const float> angles) {
  const size_t pairs = angles.size() / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const float first = head[i];
    const float second = head[pairs + i];
    head[i] = std::fma(-second, angles[pairs + i], first * angles[i]);
    head[pairs + i] = std::fma(first, angles[pairs + i], second * angles[i]);
  }
}

// Attention over some positions, not yet divided by its sum.
struct Partial {
  float max = kMinusInfinity;
  float sum = 0;
  std::vector<float> values;
};

// The keys in the segment that begins at `first` which one of this rank's query heads sees from `row`.
std::vector<int> seen_positions(const AttentionOperands& operands, int head, const StepRow& row, int first) {
  const int position = row.position;
  const Blocksparse& sparse = operands.sparse;
  std::vector<int> positions;
  for (int key = first; key < first + numeric::kSegment; ++key) {
    if (!operands.visible(row).contains(key)) continue;
    if (sparse.block == 0 || position / sparse.block - key / sparse.block < sparse.local_blocks ||
        sparse.keeps_distant(operands.first_head + head, key / sparse.block)) {
      positions.push_back(key);
    }
  }
  return positions;
}

Partial attend_segment(std::span<const float> query, const CachedHead& cached, std::span<const int> positions,
                       float soft_cap) {
  const DType type = cached.cache.page.type;
  const bool rounds = cached.cache.page.is_paired;
  Partial partial{.values = std::vector<float>(query.size())};
  std::vector<float> weights(numeric::kSegment, kMinusInfinity);
  for (const int position : positions) {
    float score = rounds ? bf16_dot(query, cached.key(position)) : dot(query, type, cached.key(position));
    if (is_scaled(type)) score *= cached.key_scale(position);
    if (soft_cap != 0) score = numeric::soft_cap(score, soft_cap);
    weights[position % numeric::kSegment] = score;
    partial.max = std::max(partial.max, score);
  }
  partial.sum = reference::exponentiate(weights, partial.max, 1);
  std::vector<int> chain(positions.begin(), positions.end());
  if (rounds) std::ranges::sort(chain, {}, [](int position) { return position ^ 1; });
  for (const int position : chain) {
    const std::byte* value = cached.value(position);
    float weight = weights[position % numeric::kSegment];
    if (is_scaled(type)) weight *= cached.value_scale(position);
    if (rounds) weight = numeric::round_input(weight);
    for (size_t i = 0; i < query.size(); ++i) {
      partial.values[i] = std::fma(weight, load_element(type, value, i), partial.values[i]);
    }
  }
  return partial;
}

void merge(Partial& total, const Partial& next) {
  const float max = std::max(total.max, next.max);
  const float old_share = numeric::exp(total.max - max);
  const float new_share = numeric::exp(next.max - max);
  total.max = max;
  total.sum = std::fma(next.sum, new_share, total.sum * old_share);
  for (size_t i = 0; i < total.values.size(); ++i) {
    total.values[i] = std::fma(next.values[i], new_share, total.values[i] * old_share);
  }
}

// One query head on its way through the keys that it sees.
class Query {
 public:
  Query(const AttentionOperands& operands, int row, int head)
      : operands_(operands),
        row_(row),
        head_(head),
        size_(operands.cache.page.shape.head_size),
        total_{.values = std::vector<float>(size_)} {
    if (operands.sinks == nullptr) return;
    total_.max = operands.sinks[head];
    total_.sum = 1;
  }

  void see_own_sequence() {
    const StepRow& input = operands_.step->rows[row_];
    const PageGeometry& page = operands_.cache.page;
    const auto block_of = [&](int position) {
      return operands_.step->block(input.sequence, page.shape.group, position / page.block_size);
    };
    for (int first = 0; first < operands_.visible(input).end; first += numeric::kSegment) {
      see(block_of, seen_positions(operands_, head_, input, first));
    }
  }

  void see_page(const VisiblePage& seen, int first_key) {
    for (int first = first_key / numeric::kSegment * numeric::kSegment; first < seen.length;
         first += numeric::kSegment) {
      const Range keys = Range{first, first + numeric::kSegment} & Range{first_key, seen.length};
      std::vector<int> positions(keys.size());
      std::iota(positions.begin(), positions.end(), keys.begin);
      see([&](int /*position*/) { return seen.page; }, positions);
    }
  }

  void finish() const {
    for (size_t i = 0; i < size_; ++i) {
      operands_.out[row_][size_ * head_ + i] = total_.values[i] * (1 / total_.sum);
    }
  }

 private:
  void see(const std::function<BlockId(int)>& block_of, std::span<const int> positions) {
    if (positions.empty()) return;
    const CachedHead cached{operands_.cache, block_of, head_ / operands_.group()};
    merge(total_, attend_segment(operands_.qkv[row_].subspan(size_ * head_, size_), cached, positions,
                                 operands_.soft_cap));
  }

  const AttentionOperands& operands_;
  int row_;
  int head_;
  size_t size_;
  Partial total_;
};

}  // namespace

void ReferenceBackend::pack(MatrixView matrix, Range channels, const std::byte* rows) {
  if (matrix.format.is_quantized()) {
    reference::pack_codes(matrix, channels, quantized_rows(matrix, rows));
  } else {
    host::store_rows(matrix, channels, rows);
  }
}

void ReferenceBackend::unpack(MatrixView matrix, int channel, float* out) {
  (matrix.format.is_quantized() ? reference::unpack_codes : host::load_row)(matrix, channel, out);
}

void ReferenceBackend::norm(const NormOperands& operands) {
  const auto& [in, gain, bias, epsilon, out, run, residual, scale] = operands;
  for (int row = 0; row < in.rows; ++row) {
    for (int first = 0; first < in.width; first += run)
      reference::normalize(in[row].subspan(first, run), gain, bias, epsilon, out.row(row) + first);
    for (int i = 0; i < in.width && residual.data != nullptr; ++i) out[row][i] += residual[row][i];
    for (float& x : out[row]) x *= scale;
  }
}

void ReferenceBackend::elementwise(const ElementwiseOperands& operands) {
  const auto& [in, low, high, activation, factor, out] = operands;
  for (int row = 0; row < in.rows; ++row) {
    for (int i = 0; i < out.width; ++i) {
      out[row][i] = numeric::activate(activation, numeric::clamp(in[row][i % in.width], low, high)) *
                    (factor.data != nullptr ? factor[row][i] : 1);
    }
  }
}

void ReferenceBackend::delta_rule(const DeltaRuleOperands& operands) {
  for (int sequence = 0; sequence < std::ssize(operands.step->sequences); ++sequence) {
    for (int head = 0; head < operands.state.geometry.shape.key_heads; ++head)
      reference::delta_rule(operands, sequence, head);
  }
}

void ReferenceBackend::choose_experts(const host::RouteOperands& operands) {
  host::choose_experts(operands, {0, operands.logits.rows});
}

void ReferenceBackend::expert_linear(const ExpertOperands& operands) {
  for (int expert = 0; expert < operands.routes.experts; ++expert) {
    const Range rows = operands.routes.rows_of(expert);
    for (int row = rows.begin; row < rows.end; ++row) linear(operands.of_row(expert, row));
  }
}

void ReferenceBackend::mix_experts(const MixOperands& operands) {
  const auto& [in, routes, residual, out] = operands;
  for (int token = 0; token < out.rows; ++token) {
    for (int i = 0; i < out.width; ++i) {
      float sum = 0;
      for (int k = 0; k < routes.top_k; ++k)
        sum = std::fma(routes.shares[token][k], in[routes.places_of(token)[k]][i], sum);
      out[token][i] = residual.data != nullptr ? sum + residual[token][i] : sum;
    }
  }
}

void ReferenceBackend::scale_logits(RowsView logits, float scale, float soft_cap) {
  for (int row = 0; row < logits.rows; ++row) {
    for (float& x : logits[row]) x = soft_cap != 0 ? numeric::soft_cap(x * scale, soft_cap) : x * scale;
  }
}

void ReferenceBackend::linear(const LinearOperands& operands) {
  const MatrixView& weight = operands.weight;
  for (int row = 0; row < operands.out.rows; ++row) {
    const std::span<const float> in = operands.in[row];
    const auto blocks = weight.format.has_integer_products() ? reference::quantize_inputs(in, operands.order)
                                                             : std::vector<numeric::InputBlock>();
    const RowAdapter adapter(operands, row);
    const auto product = [&](int channel) {
      float sum = weight.format.has_integer_products() ? reference::integer_dot(blocks, weight, channel)
                  : weight.format.is_quantized()       ? reference::fp8_dot(in, weight, channel)
                                                       : plain_dot(in, weight, channel);
      if (operands.channel_scales != nullptr) sum *= operands.channel_scales[channel];
      sum = adapter.add_to(sum, channel);
      return operands.bias != nullptr ? sum + operands.bias[channel] : sum;
    };
    for (int i = 0; i < operands.out.width; ++i) {
      const int channel = operands.gated ? i / kGateGroup * kPanel + i % kGateGroup : i;
      float y = operands.gated ? numeric::apply_gate(operands.activation, operands.limit, product(channel),
                                                     product(channel + kGateGroup))
                               : numeric::activate(operands.activation, product(channel));
      if (!operands.gated) y *= operands.scale;
      if (operands.residual.data != nullptr) y += operands.residual.row(row)[i];
      operands.out[row][i] = y;
    }
  }
}

void ReferenceBackend::write_cache(const CacheWriteOperands& operands) {
  const PageGeometry& page = operands.cache.page;
  const auto size = static_cast<size_t>(page.shape.head_size);
  for (int row = 0; row < operands.qkv.rows; ++row) {
    const auto head_at = [&](int index) { return operands.qkv[row].subspan(size * index, size); };
    const auto prepare = [&](std::span<float> head, const float* gain) {
      if (gain != nullptr) reference::normalize(head, gain, nullptr, operands.epsilon, head.data());
      if (operands.angles.data != nullptr) rotate(head, operands.angles[row]);
    };
    for (int head = 0; head < operands.query_heads; ++head) {
      prepare(head_at(head), operands.query_gain);
      for (float& x : head_at(head)) x *= operands.query_scale;
    }
    for (int head = 0; head < operands.kv_heads; ++head) {
      const CachedHead cached{operands.cache, [&](int /*position*/) { return operands.block_of(row); }, head};
      const std::span<float> key = head_at(operands.query_heads + head);
      const std::span<const float> given = head_at(operands.first_value_head() + head);
      std::vector<float> value(given.begin(), given.end());
      prepare(key, operands.key_gain);
      if (operands.value_gain != nullptr)
        reference::normalize(value, operands.value_gain, nullptr, operands.epsilon, value.data());
      if (is_scaled(page.type)) {
        cached.key_scale(operands.position_of(row)) = numeric::scale_for_cache(page.type, key);
        cached.value_scale(operands.position_of(row)) = numeric::scale_for_cache(page.type, value);
      }
      for (size_t i = 0; i < size; ++i) {
        store_element(page.type, cached.key(operands.position_of(row)), i,
                      page.is_paired ? numeric::round_input(key[i]) : key[i]);
        store_element(page.type, cached.value(operands.position_of(row)), i,
                      page.is_paired ? numeric::round_input(value[i]) : value[i]);
      }
    }
  }
}

void ReferenceBackend::attend(const AttentionOperands& operands) {
  const Range rows = operands.band.value_or(Range{0, operands.out.rows});
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int head = 0; head < operands.query_heads; ++head) {
      Query query(operands, row, head);
      if (operands.is_causal()) query.see_own_sequence();
      for (const AttentionMask& mask : operands.step->masks) {
        if (operands.is_causal() || !operands.rows_of(mask).contains(row)) continue;
        for (const VisiblePage& seen : operands.step->pages_of(mask)) query.see_page(seen, mask.first_key);
      }
      query.finish();
    }
  }
}

}  // namespace tenon
