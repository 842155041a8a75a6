#pragma once

#include <string>
#include <vector>
#include "nn/linear.h"

namespace tenon {

struct GatedMlpConfig {
  // Where a checkpoint keeps the gate and up layers.
  enum class Layout : uint8_t {
    kSeparate,     // gate and up
    kHalves,       // gate_up: all of the gate, then all of up
    kInterleaved,  // up: a gate channel, an up channel, and so on
  };

  int width = 0;
  Activation activation = Activation::kSilu;
  LinearStyle style;
  Layout layout = Layout::kSeparate;
  float limit = 0;  // of kGegelu
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
  std::string gate_up = "gate_up_proj";
};

// This rank's channels of the two.
std::vector<LinearSlice> gate_and_up(const Scope& scope, const GatedMlpConfig& config);

// down_proj(activation(gate(x)) * up(x))
Projection gated_mlp(const Scope& scope, Tensor x, const GatedMlpConfig& config);

// down(activation(up(x)))
Projection plain_mlp(const Scope& up, const Scope& down, Tensor x, int width, Activation activation,
                     LinearStyle style);

}  // namespace tenon
