#pragma once

#include <vector>
#include "models/model.h"
#include "models/rope_config.h"
#include "nn/embedding.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {

// What the generations of Gemma share. Layers with a window differ from those without.
struct GemmaConfig {
  int vocab_size = 0;
  int width = 0;
  int max_length = 0;
  GatedMlpConfig mlp;
  float norm_epsilon = 0;
  float norm_offset = 0;  // added to each gain
  float logit_cap = 0;
  bool tied_embeddings = true;
  std::vector<AttentionConfig> layers;
  RopeConfig full_rope;
  RopeConfig window_rope;
};

// What transformers assumes for keys that a configuration leaves out.
struct GemmaDefaults {
  int vocab_size = 0;
  int layers = 26;
  int max_positions = 131072;
  int window = 4096;
  int full_every = 6;  // layers
  double logit_cap = 0;
};

// Leaves the two ropes unset, and the layers alike but for their windows.
GemmaConfig read_gemma_config(const Config& config, const GemmaDefaults& defaults);
// For one type of layer. `default_parameters` is as in RopeDialect.
RopeConfig read_gemma_rope(const Config& config, bool is_windowed, int head_size,
                           const std::string& default_parameters = "");

Normalized gemma_norm(const Scope& scope, Tensor x, const GemmaConfig& config);
Tensor gemma_embeddings(const Scope& root, const GemmaConfig& config);
Tensor gemma_logits(const Scope& root, Tensor x, const GemmaConfig& config);

struct GemmaAngles {
  Tensor full;
  Tensor window;

  GemmaAngles(const Scope& scope, const GemmaConfig& config)
      : full(rope_angles(scope, config.full_rope)), window(rope_angles(scope, config.window_rope)) {}
  Tensor of(const AttentionConfig& layer) const { return layer.window > 0 ? window : full; }
};

}  // namespace tenon
