#pragma once

#include <atomic>
#include <functional>

#include "checkpoint/weight_source.h"
#include "plan/plan.h"

namespace tenon {

// Tells how much of a plan's weights has been read, in bytes of the model's dtype.
class CountedWeights final : public WeightSource {
 public:
  using Listener = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

  // `source` must outlive it. It counts the ranks that `process` loads, of every replica.
  CountedWeights(const WeightSource& source, std::span<const Plan> replicas, Listener listener,
                 int process = 0)
      : source_(source),
        element_bytes_(size_of(replicas.front().bounds.weight_type)),
        listener_(std::move(listener)) {
    for (const Plan& plan : replicas) {
      for (int index = plan.in_report().begin; const Plan::Rank& rank : plan.ranks) {
        if (plan.report.ranks[index++].process == process) add_to_total(rank.program);
      }
    }
  }

  DType type_of(const StoredTensor& tensor) const override { return source_.type_of(tensor); }
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override {
    source_.read(tensor, runs, out);
    count(runs.length * runs.count);
  }
  bool read_quantized(const StoredTensor& tensor, Channels channels,
                      const QuantizedRows& out) const override {
    if (!source_.read_quantized(tensor, channels, out)) return false;
    count(int64_t{channels.count} * out.inputs);
    return true;
  }

 private:
  void add_to_total(const Program& program) {
    for (const Weight& weight : program.weights) {
      for (const WeightSlice& slice : weight.slices) {
        if (!slice.tensor.name.empty())
          total_ += element_bytes_ * slice.channels.size() * weight.inputs * weight.experts;
      }
    }
  }

  void count(int64_t elements) const {
    if (listener_) listener_(done_ += element_bytes_ * elements, total_);
  }

  const WeightSource& source_;
  uint64_t element_bytes_;
  Listener listener_;
  uint64_t total_ = 0;
  mutable std::atomic<uint64_t> done_ = 0;
};

}  // namespace tenon
