#pragma once

#include <utility>

#include "backend/gpu/kernel_choices.h"
#include "backend/gpu/resources.h"
#include "backend/gpu/tables.h"
#include "base/view.h"
#include "checkpoint/adapter_weights.h"

namespace tenon::gpu {

// A tensor as Copy sees it, in which a float is two Halfs.
struct RawTensor {
  Rows rows;
  int width = 0;
};

// One rank's memory and streams. It turns ops into launches, all but those that need other ranks. Nothing
// here waits for the device unless it says so.
class Rank {
 public:
  // `memory` has layout.total_bytes(). It, `program` and `layout` must outlive the rank.
  Rank(Runtime& runtime, int device, std::byte* memory, const Program& program, const RankLayout& layout);

  const Program& program() const { return program_; }
  const RankLayout& layout() const { return layout_; }
  std::byte* weight(WeightId id) const { return memory_ + layout_.weights[id]; }
  HalfType half_type() const { return type_; }
  Matrix matrix(WeightId id) const;
  // While weights are loaded, from one thread at a time. See Matrix::decodes_in_halves.
  void rule_out_decoding_in_halves(WeightId id) { decodes_in_halves_[id] = false; }
  Cache cache(CacheId id) const;

  // Graphs keep the choices that they were captured with.
  KernelChoices& choices(int op) { return choices_[op]; }
  KernelChoices& sampler_choices() { return sampler_choices_; }
  // Whether a kernel that has ended gave up a wait, so that its results are wrong.
  bool has_timed_out() const { return *timed_out_.as<volatile int>() != 0; }
  // The same, while the rank is idle. It then forgets that.
  bool take_timeout() { return std::exchange(*timed_out_.as<int>(), 0) != 0; }

  int device() const { return compute_.stream().device; }
  int multiprocessors() const { return multiprocessors_; }
  const Lane& compute() const { return compute_; }
  // For exchanges that go on beside the arithmetic.
  const Lane& side() const { return side_; }

  // What follows is about this step, and about this chunk of its logit rows. `tables` must last as long.
  void enter(const Tables& tables, Range chunk = {}) {
    tables_ = &tables;
    chunk_ = chunk;
  }
  void upload_tables() const;
  // `sampled` is the step before's, in pinned memory.
  void carry_tokens(const Sampled* sampled) const;

  void queue(int op) const;
  // Some rows of an op that is a Linear.
  void queue_product(int op, Range rows) const;
  void queue_sampling() const { compute_.launch(samples()); }

  // What those give their kernels.
  Linear product(int index, Range rows) const;
  Route route(int index, int tokens) const;
  Linear expert_product(int index, int tokens) const;
  Attention attention(int index) const;
  Sample samples() const;
  Sampled* sampled() const { return reinterpret_cast<Sampled*>(arena_ + layout_.sampled_offset); }

  // Into pinned memory.
  void copy_sampled(Sampled* to) const;
  RowsView copy_logits(Range rows_of_chunk, float* to) const;
  RowsView copy_activations(TensorId id, Range rows, float* to) const;

  // These fill the encoder cache. Any one thread may call them, even during a step that reads other blocks.
  // From the host. Blocks.
  void store_features(FeatureBlocks blocks, RowsView features) const;
  // From some rows of what `encoder`, whose memory this device must reach, has queued so far.
  void fetch_features(FeatureBlocks blocks, const Rank& encoder, Range rows) const;
  void finish_fetching() const { feed_.finish(); }

  // Any thread may call it, even during a step that reads other slots. Blocks.
  void store_adapter(int slot, const AdapterWeights& weights) const;

  Program::Pass pass() const { return program_.pass(tables_->bucket.drafts); }
  int live_rows(TensorId id) const;
  int step_rows() const { return tables_->step_rows; }
  RawTensor raw(TensorId id) const;
  const int* keys_of(const op::Embed& op) const;

 private:
  void queue(const op::Embed& op, int index) const;
  void queue(const op::Elementwise& op, int index) const;
  void queue(const op::PoolRows& op, int index) const;
  void queue(const op::Route& op, int index) const;
  void queue(const op::ExpertLinear& op, int index) const;
  void queue(const op::MixExperts& op, int index) const;
  void queue(const op::Add& op, int index) const;
  void queue(const op::AddFeatures& op, int index) const;
  void queue(const op::Pick& op, int index) const;
  void queue(const op::LoadInputs& op, int index) const;
  void queue(const op::LoadFeatures& op, int index) const;
  void queue(const op::Norm& op, int index) const;
  void queue(const op::Linear& op, int index) const;
  void queue(const op::RopeAngles& op, int index) const;
  void queue(const op::CacheWrite& op, int index) const;
  void queue(const op::Attention& op, int index) const;
  void queue(const op::DeltaRule& op, int index) const;
  void queue(const op::SelectLogitRows& op, int index) const;
  void queue(const op::PoolTokens& op, int index) const;
  void queue(const op::AdjustLogits& op, int index) const;
  void queue(const op::SpreadLogits& op, int index) const;
  void queue(const op::RecallHidden& op, int index) const;
  void queue(const op::KeepHidden& op, int index) const;

  int width(TensorId id) const { return program_.tensors[id].width; }
  template <typename Element = Half>
  Strided<Element> tensor(TensorId id, int first_row = 0) const;
  Rows from_column(TensorId id, int column, int first_row = 0) const;
  template <typename T>
  T* table(Tables::Section<T> section) const;
  const float* vector(WeightId id) const;
  FloatRows cached_features(int first_row) const;
  Rows kept_hidden() const;
  std::byte* scratch(int op) const { return arena_ + layout_.scratch[op]; }
  int* counters() const { return reinterpret_cast<int*>(arena_ + layout_.counters_offset); }
  Linear product_of(const OneOf<op::Linear, op::ExpertLinear> auto& op, Range rows) const;
  void queue_in_order(Linear operands, WeightId weight, int op) const;
  bool is_adapted(int op) const { return tables_->bucket.adapters && layout_.adapts(op); }
  Adapters adapters(int op, TensorId out, int first_row) const;
  void queue_adapted(int index, Range rows) const;
  Fp8Rows fp8_rows(int op, int first_row) const;
  CacheWrite cache_write(int index) const;
  bool writes_cache(int op) const;

  const Program& program_;
  const RankLayout& layout_;
  HalfType type_;
  std::byte* memory_;
  std::byte* arena_;
  int multiprocessors_;
  std::vector<bool> decodes_in_halves_;  // for each weight
  std::vector<KernelChoices> choices_;   // for each op
  KernelChoices sampler_choices_;
  Pinned timed_out_;
  Lane compute_;
  Lane side_;
  Lane feed_;  // of the encoder cache and the adapters' slots

  const Tables* tables_ = nullptr;
  Range chunk_;
};

}  // namespace tenon::gpu
