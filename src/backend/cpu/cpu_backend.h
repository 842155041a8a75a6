#pragma once

#include "backend/cpu/attention_tasks.h"
#include "backend/cpu/kernels.h"
#include "backend/host/host_backend.h"
#include "base/thread_pool.h"

namespace tenon {

// Cuts each op into tasks for the SIMD kernels, and runs them on a pool.
class CpuBackend final : public HostBackend {
 public:
  CpuBackend(const Program& program, const RankLayout& layout, Communicator& communicator,
             const cpu::Kernels& kernels, ThreadPool& pool)
      : HostBackend(program, layout, communicator), kernels_(kernels), pool_(pool) {}

 private:
  void pack(MatrixView matrix, Range channels, const std::byte* rows) override;
  void unpack(MatrixView matrix, int channel, float* out) override;
  void norm(const NormOperands& operands) override;
  void linear(const LinearOperands& operands) override;
  void write_cache(const CacheWriteOperands& operands) override;
  void attend(const AttentionOperands& operands) override;

  template <typename Function>
  void for_row_ranges(int rows, int least_rows, const Function& function);

  const cpu::Kernels& kernels_;
  ThreadPool& pool_;
  cpu::AttentionTasks attention_;
};

}  // namespace tenon
