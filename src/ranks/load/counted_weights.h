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

  // `source` must outlive it. `ranks` are those that this process loads; by default, all.
  CountedWeights(const WeightSource& source, const Plan& plan, Listener listener, Range ranks = {})
      : source_(source), element_bytes_(size_of(plan.bounds.weight_type)), listener_(std::move(listener)) {
    for (const Plan::Rank& rank : plan.ranks_in(ranks)) {
      for (const Weight& weight : rank.program.weights) {
        for (const WeightSlice& slice : weight.slices) {
          if (!slice.tensor.name.empty())
            total_ += element_bytes_ * slice.channels.size() * weight.inputs * weight.experts;
        }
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
