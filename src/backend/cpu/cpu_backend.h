#pragma once

#include <vector>
#include "backend/cpu/attention_tasks.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/product_tasks.h"
#include "backend/host/host_backend.h"
#include "base/thread_pool.h"

namespace tenon {

// Cuts each op into tasks for the SIMD kernels, and runs them on a pool.
class CpuBackend final : public HostBackend {
 public:
  CpuBackend(const Program& program, const RankLayout& layout, Communicator& communicator,
             const cpu::Kernels& kernels, ThreadPool& pool, host::Tail tail = {})
      : HostBackend(program, layout, communicator, std::move(tail)), kernels_(kernels), pool_(pool) {}

 private:
  void share_rows(int rows, int least_rows, const std::function<void(Range rows)>& work) override;
  void pack(MatrixView matrix, Range channels, const std::byte* rows) override;
  void unpack(MatrixView matrix, int channel, float* out) override;
  void norm(const NormOperands& operands) override;
  void linear(const LinearOperands& operands) override;
  void elementwise(const ElementwiseOperands& operands) override;
  void choose_experts(const host::RouteOperands& operands) override;
  void expert_linear(const ExpertOperands& operands) override;
  void mix_experts(const MixOperands& operands) override;
  void scale_logits(RowsView logits, float scale, float soft_cap) override;
  void write_cache(const CacheWriteOperands& operands) override;
  void attend(const AttentionOperands& operands) override;
  void delta_rule(const DeltaRuleOperands& operands) override;

  template <typename Function>
  void for_row_ranges(int rows, int least_rows, const Function& function);
  void prepare_inputs(const LinearOperands& operands);
  void prepare_with_adapters(const LinearOperands& operands);
  void group_inputs(const ExpertOperands& operands);

  const cpu::Kernels& kernels_;
  ThreadPool& pool_;
  cpu::AttentionTasks attention_;
  // For each expert that has rows: its product, and where its tasks end.
  std::vector<cpu::ProductTasks> products_;
  std::vector<int> task_ends_;
  // An adapted product's rows in the order of their slots, and tiles of those.
  std::vector<int> by_slot_;
  std::vector<Range> slot_tiles_;
};

}  // namespace tenon
