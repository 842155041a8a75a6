#pragma once

#include <atomic>
#include <map>
#include <vector>
#include "checkpoint/quantized/quantized_layer.h"

namespace tenon {

// Keeps the disk a few layers ahead of the loading threads. The system does not, for layers that are stored
// by columns, since those are read in small pieces and out of order.
class ReadAhead {
 public:
  // In the order in which they will be loaded.
  explicit ReadAhead(std::vector<const QuantizedLayer*> layers)
      : layers_(std::move(layers)), is_asked_for_(layers_.size()) {
    for (size_t place = 0; place < layers_.size(); ++place) places_[layers_[place]] = place;
  }

  void before_reading(const QuantizedLayer& layer) {
    if (!layer.is_by_columns()) return;
    const size_t first = places_.at(&layer);
    for (size_t place = first; place < std::min(first + kLayers, layers_.size()); ++place) {
      if (is_asked_for_[place].exchange(true)) continue;
      for (const FileTensor* tensor :
           {layers_[place]->codes, layers_[place]->scales, layers_[place]->zeros}) {
        if (tensor != nullptr) tensor->file->prefetch(tensor->offset, tensor->bytes);
      }
    }
  }

 private:
  static constexpr size_t kLayers = 8;  // a decoder layer's matrices

  std::vector<const QuantizedLayer*> layers_;
  std::vector<std::atomic<bool>> is_asked_for_;
  std::map<const QuantizedLayer*, size_t> places_;
};

}  // namespace tenon
