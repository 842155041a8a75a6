#pragma once

#include <string>

#include "nn/attention.h"

// The layers that every image and audio encoder is built from.
namespace tenon {

struct EncoderLayerConfig {
  int width = 0;
  AttentionConfig attention;
  int mlp_width = 0;
  Activation activation = Activation::kGelu;
  float norm_epsilon = 0;
  bool gated = false;  // gate_attn and gate_ffn scale the two branches

  std::string attention_norm;
  std::string mlp_norm;
  std::string mlp;  // what comes before fc1 and fc2, if anything
};

// The pass's inputs, a row for each window of the first convolution.
Tensor encoder_inputs(const Scope& scope, int width, Rows rows = Rows::kInputs);

Tensor encoder_layer(const Scope& layer, const EncoderLayerConfig& config, Tensor x);

// Passes `x` through the layers scope.0 to scope.(count - 1).
Tensor encoder_layers(const Scope& scope, int count, const EncoderLayerConfig& config, Tensor x);

}  // namespace tenon
