#pragma once

#include "backend/host/host_backend.h"

namespace tenon {

// The numeric rules as plain scalar code: the oracle that every kernel must match bit for bit. It keeps
// weights and cache tiles in row-major order, so it checks the other back ends' packing too.
class ReferenceBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

 private:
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
};

}  // namespace tenon
