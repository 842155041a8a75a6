#pragma once

#include <atomic>

#include <functional>
#include "backend/backend.h"
#include "backend/host/delta_rule.h"
#include "backend/host/operands.h"
#include "backend/host/routing.h"
#include "backend/host/tail.h"
#include "base/region.h"
#include "comm/communicator.h"

namespace tenon {

// What the reference and CPU back ends share: the memory, the replay loop, and the ops that only move data.
class HostBackend : public Backend {
 public:
  // The first three arguments must outlive it.
  HostBackend(const Program& program, const RankLayout& layout, Communicator& communicator,
              host::Tail tail = {});

  std::span<std::byte> host_arena() final { return {arena_, layout_.arena_bytes}; }
  void store_weight(WeightId weight, Range channels, const std::byte* rows) final;
  RowsView run_encoder(const Step& pass, int op, Range band) final;
  void store_features(FeatureBlocks blocks, RowsView features) final;
  void store_adapter(int slot, const AdapterWeights& weights) final;
  void run_body(const Step& step) final;
  RowsView run_head(const Step& step, Range chunk) final;
  RowsView probed(TensorId id) const final;
  RankProgress progress() const final {
    return {ops_done_.load(std::memory_order_relaxed), op_index_.load(std::memory_order_relaxed)};
  }

 protected:
  // Cuts the rows into runs, which may go to several threads. Fewer than `least_rows` are not worth that.
  virtual void share_rows(int rows, int /*least_rows*/, const std::function<void(Range rows)>& work) {
    work({0, rows});
  }

  virtual void pack(MatrixView matrix, Range channels, const std::byte* rows) = 0;
  virtual void unpack(MatrixView matrix, int channel, float* out) = 0;
  virtual void norm(const NormOperands& operands) = 0;
  virtual void linear(const LinearOperands& operands) = 0;
  virtual void elementwise(const ElementwiseOperands& operands) = 0;
  virtual void choose_experts(const host::RouteOperands& operands) = 0;
  virtual void expert_linear(const ExpertOperands& operands) = 0;
  virtual void mix_experts(const MixOperands& operands) = 0;
  virtual void scale_logits(RowsView logits, float scale, float soft_cap) = 0;
  virtual void write_cache(const CacheWriteOperands& operands) = 0;
  virtual void attend(const AttentionOperands& operands) = 0;
  virtual void delta_rule(const DeltaRuleOperands& operands) = 0;

 private:
  void replay(const Step& step, Range ops);
  void run(const op::Embed& op);
  void run(const op::Add& op);
  void run(const op::AddFeatures& op);
  void run(const op::Elementwise& op);
  void run(const op::PoolRows& op);
  void run(const op::Pick& op);
  void run(const op::LoadInputs& op);
  void run(const op::LoadFeatures& op);
  void run(const op::Norm& op);
  void run(const op::Linear& op);
  void run(const op::Route& op);
  void run(const op::ExpertLinear& op);
  void run(const op::MixExperts& op);
  void run(const op::RopeAngles& op);
  void run(const op::CacheWrite& op);
  void run(const op::Attention& op);
  void run(const op::DeltaRule& op);
  void run(const op::Gather& op);
  void run(const op::SelectLogitRows& op);
  void run(const op::PoolTokens& op);
  void run(const op::AdjustLogits& op);
  void run(const op::SpreadLogits& op);
  void run(const op::RecallHidden& op);
  void run(const op::KeepHidden& op);
  void run(const op::Send& op);
  void run(const op::Receive& op);

  int live_rows(Rows kind) const;
  template <typename Work>
  void for_each_row(int rows, const Work& work);
  int key_of(const op::Embed& op, int row) const;
  RowsView tensor(TensorId id) const;
  MatrixView matrix(WeightId id) const;
  float* vector(WeightId id) const;
  RoutesView routes(const op::Routes& tensors) const;
  LinearOperands product(TensorId in, WeightId weight, WeightId bias, TensorId out) const;
  int slot_of(Rows kind, int row) const;
  AdapterOperands adapters(TensorId out);
  void adapt_entry(const AdapterOperands& adapters, int slot, int entry, RowsView row);
  bool is_encoding() const { return op_index_ < program_.body_begin; }
  std::byte* scratch() const { return arena_ + layout_.scratch[op_index_]; }
  CacheView cache(CacheId id) const;
  float* cached_features(size_t row) const;
  float* kept_hidden(size_t row) const;

  const Program& program_;
  const RankLayout& layout_;
  Communicator& communicator_;
  Region memory_;
  std::byte* arena_;
  std::vector<int> owners_;
  std::vector<int> slots_;       // of the current op's rows
  std::vector<bool> is_by_row_;  // for each weight

  host::Tail tail_;

  // Where the replay stands.
  Step narrowed_;  // what the tail and the head see of the step, if it is narrowed
  bool is_narrowed_ = false;
  const Step* step_ = nullptr;
  bool has_adapters_ = false;
  Range chunk_;
  Range band_;  // of an encoder's op
  std::atomic<int> op_index_ = kNone;
  std::atomic<uint64_t> ops_done_ = 0;
};

}  // namespace tenon
