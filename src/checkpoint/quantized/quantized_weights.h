#pragma once

#include <map>

#include "base/error.h"
#include "checkpoint/linked_weights.h"
#include "checkpoint/quantized/quantized_layer.h"
#include "checkpoint/quantized/read_ahead.h"

namespace tenon {

// A checkpoint in which some matrices are quantized. Those are read with read_quantized, or in whole channels
// as floats, and their activation orders and channel scales as vectors.
class QuantizedWeights final : public WeightSource {
 public:
  using Layers = std::map<std::string, QuantizedLayer>;  // by the name that the matrix would have in 16 bits

  // The layers are in `files`. `order` points at each of them, as they will be loaded.
  QuantizedWeights(std::unique_ptr<LinkedWeights> files, Layers layers,
                   std::vector<const QuantizedLayer*> order)
      : files_(std::move(files)), layers_(std::move(layers)), read_ahead_(std::move(order)) {}

  // Null unless it is a quantized matrix.
  const QuantizedLayer* layer(const std::string& name) const {
    const auto found = layers_.find(name);
    return found == layers_.end() ? nullptr : &found->second;
  }

  DType type_of(const StoredTensor& tensor) const override {
    return is_derived(tensor.name) || layers_.contains(tensor.name) ? DType::kF32 : files_->type_of(tensor);
  }

  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override {
    if (const QuantizedLayer* found = layer(tensor.name)) {
      read_decoded(*found, runs, reinterpret_cast<float*>(out));
      return;
    }
    if (!is_derived(tensor.name)) {
      files_->read(tensor, runs, out);
      return;
    }
    const QuantizedLayer& own = layers_.at(tensor.name.substr(0, tensor.name.rfind('.')));
    const bool is_order = tensor.name.ends_with(kOrderSuffix);
    for (int64_t i = 0; i < runs.count * runs.length; ++i) {
      const int64_t place = runs.first + i / runs.length * runs.stride + i % runs.length;
      store_element(DType::kF32, out, i,
                    is_order ? static_cast<float>(own.order.at(place)) : own.tensor_scale);
    }
  }

  bool read_quantized(const StoredTensor& tensor, Channels channels,
                      const QuantizedRows& out) const override {
    const QuantizedLayer* found = layer(tensor.name);
    if (found == nullptr) return false;
    TENON_ASSERT(out.format == found->format && out.inputs == found->inputs);
    read_ahead_.before_reading(*found);
    unpack(*found, channels, caches_, out);
    return true;
  }

  void drop_buffers() override {
    files_->drop_buffers();
    for (ColumnCache* cache : {&caches_.codes, &caches_.scales, &caches_.zeros}) cache->clear();
  }

 private:
  void read_decoded(const QuantizedLayer& layer, Runs runs, float* out) const {
    TENON_ASSERT(runs.count == 1 && runs.first % layer.inputs == 0 && runs.length % layer.inputs == 0);
    QuantizedRows row{layer.format, layer.inputs};
    std::vector<std::byte> bytes(row.row_bytes());
    row.data = bytes.data();
    for (int64_t done = 0; done < runs.length; done += layer.inputs) {
      unpack(layer, {static_cast<int>((runs.first + done) / layer.inputs), 1}, caches_, row);
      decode(layer, row, 0, std::span(out + done, layer.inputs));
    }
  }

  std::unique_ptr<LinkedWeights> files_;
  Layers layers_;
  mutable LayerCaches caches_;
  mutable ReadAhead read_ahead_;
};

}  // namespace tenon
