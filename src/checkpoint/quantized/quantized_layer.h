#pragma once

#include <span>
#include "checkpoint/quantized/column_cache.h"
#include "checkpoint/quantized/packing.h"
#include "checkpoint/safetensors.h"

namespace tenon {

// The tensors in which a checkpoint holds one quantized matrix.
struct QuantizedLayer {
  Packing packing;
  WeightFormat format;
  int outputs = 0;
  int inputs = 0;

  const FileTensor* codes = nullptr;
  const FileTensor* scales = nullptr;
  const FileTensor* zeros = nullptr;  // if the format has them
  int channels_per_scale = 1;
  float tensor_scale = 1;      // of NVFP4
  std::vector<int32_t> order;  // if the format is reordered: the input at each place

  std::vector<std::string> tensors;  // those of the files that belong to it, needed or not

  bool is_by_columns() const {
    return packing.layout == Packing::Layout::kAwq || packing.layout == Packing::Layout::kGptq;
  }
  int codes_per_word() const { return 32 / packing.bits(); }
};

// Finds the tensors that stand for `matrix`, and checks them. `files` must outlive the result. Throws
// ModelError.
QuantizedLayer find_quantized_layer(const Safetensors& files, const StoredTensor& matrix, int inputs,
                                    const Packing& packing);

// Null unless the files hold `matrix` quantized.
const FileTensor* quantized_form_of(const Safetensors& files, const StoredTensor& matrix);

// Throws ModelError if the files hold `matrix` quantized. `reason` says why they must not.
void check_unquantized(const Safetensors& files, const StoredTensor& matrix, std::string_view reason);

// Whether the files hold `tensor` in any form.
bool holds_in_any_form(const Safetensors& files, const std::string& tensor);

struct LayerCaches {
  ColumnCache codes{ColumnCache::kCodeBandBytes};
  ColumnCache scales{ColumnCache::kScaleBandBytes};
  ColumnCache zeros{ColumnCache::kScaleBandBytes};
};

// Changes no value. With an activation order, the codes come sorted by group.
void unpack(const QuantizedLayer& layer, WeightSource::Channels channels, LayerCaches& caches,
            const QuantizedRows& out);

// The weights that one row of that stands for, in the order of the inputs.
void decode(const QuantizedLayer& layer, const QuantizedRows& rows, int row, std::span<float> out);

}  // namespace tenon
