#pragma once

#include "checkpoint/weight_format.h"

namespace tenon {

// How a checkpoint's files hold one matrix.
struct Packing {
  enum class Layout : uint8_t {
    kPlain,
    kAwq,         // qweight: [inputs, outputs], with 8 channels shuffled in each word
    kGptq,        // qweight: [inputs, outputs], with consecutive inputs in each word
    kPackedRows,  // weight_packed: [outputs, inputs], with consecutive inputs in each word
    kByteRows,    // weight: [outputs, inputs], of signed bytes or 8-bit floats
    // These have [outputs, inputs] 4-bit floats, two to a byte.
    kFp4Blocks,    // weight_blocks and weight_scales, as gpt-oss has them
    kFp4ModelOpt,  // weight, weight_scale and weight_scale_2
    kFp4Packed,    // weight_packed, weight_scale, and the reciprocal in weight_global_scale
  };
  static constexpr int kWholeChannel = 0;

  Layout layout = Layout::kPlain;
  WeightFormat::Code code = WeightFormat::Code::kPlain;
  int group = kWholeChannel;
  int block_channels = 1;  // how many share their scales
  bool has_zeros = false;
  bool reordered = false;
  int zero_offset = 0;  // GPTQ's first format stores each zero less one

  int bits() const { return WeightFormat{code}.bits(); }

  WeightFormat format(int inputs) const {
    if (layout == Layout::kPlain) return {};
    if (code == kMxFp4Format.code) return kMxFp4Format;
    if (code == kNvFp4Format.code) return kNvFp4Format;
    const bool has_groups = group != kWholeChannel && group < inputs;
    // No method's configuration says what type its scales have, and fp32 holds them all.
    return {.code = code,
            .group = has_groups ? group : round_up(inputs, kQuantBlock),
            .scale_type = DType::kF32,
            .has_zeros = has_zeros,
            .reordered = reordered && has_groups};
  }
};

}  // namespace tenon
