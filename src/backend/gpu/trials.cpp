#include "backend/gpu/trials.h"

#include <fmt/core.h>

#include <map>
#include <numeric>

#include "backend/gpu/sizing.h"

namespace tenon::gpu {
namespace {

std::string name_of(const Linear& op) {
  constexpr std::array kCodeNames{"16-bit", "int8", "int4", "FP8", "MXFP4", "NVFP4"};
  return fmt::format("product {}{} x {} ({} weights{}{}{})",
                     op.experts.count > 0 ? fmt::format("of {} experts, ", op.experts.count) : "",
                     op.weight.channels, op.weight.inputs,
                     kCodeNames.at(static_cast<size_t>(op.weight.codes.code)),
                     op.fp8.scales != nullptr ? " and inputs" : "", op.gated ? ", gated" : "",
                     op.residual.data != nullptr ? ", with a residual" : "");
}

int most_rows_of(const Rank& rank, TensorId id) {
  return rank.layout().bounds.rows(rank.program().tensors[id].rows);
}

Digest digest_of(const Rank& rank, TensorId id, int rows) {
  return {rank.raw(id).rows, rows, rank.raw(id).width};
}

// Products that agree in all of this take the same path through every kernel.
auto kind_of(const Linear& op, int most_rows) {
  const auto [code, group, planes] = op.weight.codes;
  return std::tuple(name_of(op), group, planes, op.weight.decodes_in_halves, op.bias != nullptr,
                    op.activation, op.logits.data != nullptr, op.fills_fp8, op.scale != 1,
                    op.experts.sources != nullptr, most_rows);
}
using ProductKind = decltype(kind_of(Linear{}, 0));

// The upper half of a float is a bfloat16.
Noise random_floats(const Rank& rank, TensorId id, int rows, float reach) {
  return {HalfType::kBF16, rank.raw(id).rows, rows, rank.raw(id).width, reach};
}

class ProductTrial final : public Trial {
 public:
  ProductTrial(Runtime& runtime, Rank& rank, int op)
      : Trial(rank, name_of(rank.product(op, {})), runtime.variants(rank.device(), rank.product(op, {})), 1,
              most_rows_of(rank, out_of(rank, op))),
        operands_(rank.product(op, {})),
        out_(out_of(rank, op)) {}

  void add_weights(const Matrix& matrix) { weights_.push_back(matrix); }

  bool has_fp8_inputs() const override { return operands_.fp8.scales != nullptr; }
  int copies() const override { return static_cast<int>(weights_.size()); }

  void fill_inputs(int rows, bool sparse) override {
    const Lane& lane = rank().compute();
    if (operands_.residual.data != nullptr)
      lane.launch(
          Noise{operands_.type, operands_.residual, rows, rank().program().tensors[out_].width, 1, 1});
    lane.launch(Noise{operands_.type, operands_.in, rows, operands_.weight.inputs, 1, 2, sparse});
  }

  void queue(int variant, int rows, std::optional<int> copy) const override {
    Linear op = operands_;
    op.rows = rows;
    op.variant = variant;
    op.weight = weights_[copy.value_or(0)];
    if (!copy) op.fills_fp8 = has_fp8_inputs();
    rank().compute().launch(op);
  }

  Digest output(int rows) const override { return digest_of(rank(), out_, rows); }

 private:
  static TensorId out_of(const Rank& rank, int op) {
    return std::get<op::Linear>(rank.program().ops[op]).out;
  }

  Linear operands_;
  TensorId out_;
  std::vector<Matrix> weights_;
};

// Its rows are tokens, which choose their experts at random.
class ExpertTrial final : public Trial {
 public:
  ExpertTrial(Runtime& runtime, Rank& rank, int index)
      : Trial(rank, name_of(rank.expert_product(index, 0)), variants_of(runtime, rank, index), 1,
              rank.layout().bounds.tokens),
        index_(index),
        op_(std::get<op::ExpertLinear>(rank.program().ops[index])) {}

  void fill_inputs(int rows, bool /*sparse*/) override {
    const std::vector<Op>& ops = rank().program().ops;
    const auto route = std::ranges::find_if(ops, [&](const Op& op) {
      return std::holds_alternative<op::Route>(op) &&
             std::get<op::Route>(op).routes.starts == op_.routes.starts;
    });
    const Lane& lane = rank().compute();
    // The inputs may lie where the logits and the router's scratch did.
    lane.launch(random_floats(rank(), std::get<op::Route>(*route).logits, rows, 1));
    lane.launch(rank().route(static_cast<int>(route - ops.begin()), rows));
    const Linear op = rank().expert_product(index_, rows);
    lane.launch(
        Noise{op.type, op.in, op.experts.sources != nullptr ? rows : op.rows, op.weight.inputs, 1, 2});
  }

  void queue(int variant, int rows, std::optional<int> /*copy*/) const override {
    Linear op = rank().expert_product(index_, rows);
    op.variant = variant;
    rank().compute().launch(op);
  }

  Digest output(int rows) const override {
    return digest_of(rank(), op_.out, rows * rank().program().experts_per_token);
  }

 private:
  // The kernels' ranges count one expert's rows. A busy expert has about twice its even share.
  static Variants variants_of(Runtime& runtime, const Rank& rank, int index) {
    const Linear op = rank.expert_product(index, 1);
    const auto tokens_for = [&](int64_t rows) {
      return static_cast<int>(std::min<int64_t>(rows * op.experts.count / op.rows, Variant().most_rows));
    };
    Variants variants = runtime.variants(rank.device(), op);
    for (Variant& variant : std::span(variants.all, variants.count)) {
      variant.least_rows = tokens_for(variant.least_rows / 2) + 1;
      variant.most_rows = tokens_for(variant.most_rows);
    }
    return variants;
  }

  int index_;
  const op::ExpertLinear& op_;
};

// The tables of a made-up step, for some of a rank's ops.
class MadeUpStep {
 public:
  MadeUpStep(Rank& rank, Range ops) : rank_(rank), writer_(rank.layout().bounds, rank.multiprocessors()) {
    writer_.serve(rank.program(), ops);
  }

  void enter(const Step& step, int rows) {
    Bounds bounds = rank_.layout().bounds;
    bounds.tokens = rows;
    bounds.sequences = 1;
    memory_.resize(step_table_bytes(bounds));
    tables_ = writer_.write(step, {}, memory_);
    rank_.enter(tables_, {0, static_cast<int>(step.logit_rows.size())});
    rank_.upload_tables();
  }

 private:
  Rank& rank_;
  TableWriter writer_;
  std::vector<std::byte> memory_;
  Tables tables_;
};

// One prompt chunk. It leaves noise in the first blocks of the cache, which are written before they are read.
class AttentionTrial final : public Trial {
 public:
  AttentionTrial(Rank& rank, int index, const Variants& variants)
      : Trial(rank, name_of(rank, index), variants, least_wide_rows(rank, index),
              std::min(most_rows_of(rank, op_of(rank, index).out), capacity_of(rank, index))),
        index_(index),
        step_(rank, {index, index + 1}) {}

  static const op::Attention& op_of(const Rank& rank, int index) {
    return std::get<op::Attention>(rank.program().ops[index]);
  }

  static std::string name_of(const Rank& rank, int index) {
    const op::Attention& op = op_of(rank, index);
    const auto [cache, heads, head_size, group] = rank.program().caches[op.cache];
    const char* kind = cache == CacheKind::kSelf ? "" : cache == CacheKind::kCross ? "cross-" : "encoder's ";
    return fmt::format("{}attention of {} heads on {} of {}{}{}{}{}{}", kind, op.query_heads, heads,
                       head_size, op.window > 0 ? ", windowed" : "",
                       op.sparse.block > 0 ? ", blocksparse" : "", op.bidirectional ? ", bidirectional" : "",
                       op.soft_cap != 0 ? ", capped" : "", op.sinks != kNone ? ", with sinks" : "");
  }

  void fill_inputs(int rows, bool /*sparse*/) override {
    const op::Attention& op = op_of(rank(), index_);
    const Cache cache = rank().cache(op.cache);
    Step step;
    int blocks = 1;
    if (rank().program().caches[op.cache].kind == CacheKind::kSelf) {
      const int length = std::min(rows + kCachedPositions, capacity_of(rank(), index_));
      blocks = ceil_div(length, cache.block_size);
      // Every cache group has this one table.
      step = {.sequences = {{.rows = {0, rows}}}, .blocks = std::vector<BlockId>(blocks)};
      std::iota(step.blocks.rbegin(), step.blocks.rend(), 0);
      for (int position = length - rows; position < length; ++position) step.rows.push_back({0, position});
    } else {
      step.add_mask({0, rows}, std::array{VisiblePage{0, cache.block_size - 1}});
    }
    step_.enter(step, rows);
    const HalfType type = rank().half_type();
    const RawTensor queries = rank().raw(op.qkv);
    rank().compute().launch(Noise{type, queries.rows, rows, queries.width, 1, 1});
    const Rows own_tiles{cache.data, cache.tile_of(1, 0, 0) * cache.unit_halves()};
    rank().compute().launch(Noise{type, own_tiles, blocks, cache.own_units() * cache.unit_halves(), 1, 2});
  }

  void queue(int variant, int /*rows*/, std::optional<int> /*copy*/) const override {
    Attention op = rank().attention(index_);
    op.variant = variant;
    rank().compute().launch(op);
  }

  Digest output(int rows) const override { return digest_of(rank(), op_of(rank(), index_).out, rows); }

 private:
  // Enough to go round the ring of stages, and not whole tiles.
  static constexpr int kCachedPositions = 555;

  static int least_wide_rows(const Rank& rank, int index) {
    const AttentionKind kind = AttentionKind::of(rank.program(), op_of(rank, index), rank.layout().bounds);
    return kind.queries / (kind.sparse ? 1 : std::min(kind.group, kind.queries)) + 1;
  }

  // How many rows can attend to what the cache holds.
  static int capacity_of(const Rank& rank, int index) {
    const CacheId id = op_of(rank, index).cache;
    const Cache cache = rank.cache(id);
    if (rank.program().caches[id].kind != CacheKind::kSelf) return cache.blocks > 0 ? kRowRanges.back() : 0;
    return static_cast<int>(
        std::min<int64_t>(int64_t{cache.blocks} * cache.block_size, rank.layout().bounds.max_length));
  }

  int index_;
  MadeUpStep step_;
};

// A variant is the number of parts in a row.
class SamplerTrial final : public Trial {
 public:
  explicit SamplerTrial(Rank& rank)
      : Trial(rank, fmt::format("sampler of {} tokens", vocabulary_of(rank)), variants_of(rank), 1,
              std::min(kMostSpreadRows, rank.layout().bounds.logit_rows)),
        step_(rank, {}) {}

  static int vocabulary_of(const Rank& rank) { return rank.program().tensors[rank.program().logits].width; }

  void fill_inputs(int rows, bool /*sparse*/) override {
    Step step;
    for (int row = 0; row < rows; ++row) {
      DeviceSample& request = step.samples.emplace_back(kSamples.at(row % kSamples.size()));
      request.kind = DeviceSample::Kind::kSample;
      request.stream = row;
      step.logit_rows.push_back(row);
    }
    step_.enter(step, rows);
    rank().compute().launch(random_floats(rank(), rank().program().logits, rows, kLargestLogit));
  }

  void queue(int variant, int /*rows*/, std::optional<int> /*copy*/) const override {
    Sample op = rank().samples();
    op.parts = variant;
    rank().compute().launch(op);
  }

  Digest output(int rows) const override {
    return {{reinterpret_cast<Half*>(rank().sampled())},
            1,
            static_cast<int>(rows * sizeof(Sampled) / sizeof(Half))};
  }

 private:
  static constexpr float kLargestLogit = 16;
  // One of each way through the kernel. The commonest is first, and so is what one stream is timed with.
  static constexpr std::array kSamples{DeviceSample{.temperature = 0.7F, .top_p = 0.9F}, DeviceSample{},
                                       DeviceSample{.temperature = 1},
                                       DeviceSample{.temperature = 1, .top_p = 0.9F, .top_k = 20},
                                       DeviceSample{.temperature = 1, .min_p = 0.1F, .listed = 5}};

  static Variants variants_of(const Rank& rank) {
    Variants variants;
    for (int parts = 1; parts <= most_sample_parts(vocabulary_of(rank)); parts *= 2) {
      Variant& variant = variants.all[variants.count++];
      variant.id = parts;
      // Beyond this, every multiprocessor has work without spreading further.
      if (parts > 1) variant.most_rows = 2 * rank.multiprocessors() / parts;
      fmt::format_to_n(variant.name, sizeof(variant.name) - 1, "sampler in {} block{}", parts,
                       parts > 1 ? "s" : "");
    }
    return variants;
  }

  MadeUpStep step_;
};

using Trials = std::vector<std::unique_ptr<Trial>>;

template <typename Specific, typename Visit>
void for_ops(std::span<Rank* const> ranks, const Visit& visit) {
  for (Rank* rank : ranks) {
    for (int index = 0; index < std::ssize(rank->program().ops); ++index) {
      if (const auto* op = std::get_if<Specific>(&rank->program().ops[index])) visit(*rank, index, *op);
    }
  }
}

void add_products(Runtime& runtime, std::span<Rank* const> ranks, Trials& trials) {
  std::map<ProductKind, ProductTrial*> by_kind;
  for_ops<op::Linear>(ranks, [&](Rank& rank, int index, const op::Linear& op) {
    if (rank.matrix(op.weight).channels == 0) return;
    ProductTrial*& trial = by_kind[kind_of(rank.product(index, {}), most_rows_of(rank, op.out))];
    if (trial == nullptr) {
      auto made = std::make_unique<ProductTrial>(runtime, rank, index);
      trial = made.get();
      trials.push_back(std::move(made));
    }
    trial->add_weights(rank.matrix(op.weight));
    trial->add_user(rank.choices(index));
  });
}

void add_expert_products(Runtime& runtime, std::span<Rank* const> ranks, Trials& trials) {
  std::map<ProductKind, Trial*> by_kind;
  for_ops<op::ExpertLinear>(ranks, [&](Rank& rank, int index, const op::ExpertLinear& op) {
    Trial*& trial = by_kind[kind_of(rank.expert_product(index, 0), most_rows_of(rank, op.out))];
    if (trial == nullptr)
      trial = trials.emplace_back(std::make_unique<ExpertTrial>(runtime, rank, index)).get();
    trial->add_user(rank.choices(index));
  });
}

void add_attentions(Runtime& runtime, std::span<Rank* const> ranks, Trials& trials) {
  std::map<std::string, Trial*> by_name;
  for_ops<op::Attention>(ranks, [&](Rank& rank, int index, const op::Attention& op) {
    const Variants variants = runtime.variants(rank.device(), Attention{.cache = rank.cache(op.cache)});
    if (variants.count < 2) return;
    Trial*& trial = by_name[AttentionTrial::name_of(rank, index)];
    if (trial == nullptr)
      trial = trials.emplace_back(std::make_unique<AttentionTrial>(rank, index, variants)).get();
    trial->add_user(rank.choices(index));
  });
}

}  // namespace

// One less than the range's most, so that the last tile is ragged.
int Trial::rows_for(int range) const {
  if (range > KernelChoices::range_of(most_rows_)) return 0;
  const int rows = std::min(std::max(1, kRowRanges.at(range) - 1), most_rows_);
  return rows >= least_rows_ ? rows : 0;
}

std::vector<std::unique_ptr<Trial>> trials_of(Runtime& runtime, std::span<Rank* const> ranks) {
  Trials trials;
  add_products(runtime, ranks, trials);
  add_expert_products(runtime, ranks, trials);
  add_attentions(runtime, ranks, trials);
  for (Rank* rank : ranks) {
    if (rank->program().logits == kNone || most_sample_parts(SamplerTrial::vocabulary_of(*rank)) == 1)
      continue;
    trials.emplace_back(std::make_unique<SamplerTrial>(*rank))->add_user(rank->sampler_choices());
  }
  return trials;
}

}  // namespace tenon::gpu
