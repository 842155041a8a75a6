#pragma once

#include "models/model.h"
#include "models/rope_config.h"
#include "nn/mlp.h"

// Llama, and the architectures that are Llama with other settings.
namespace tenon {

struct LlamaConfig {
  int vocab_size = 0;
  int width = 0;
  GatedMlpConfig mlp;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  RopeSettings rope;
  AttentionConfig attention;
  std::vector<int> windows;  // one for each layer; 0 for none
};

// What transformers assumes for keys that a configuration leaves out.
struct LlamaDefaults {
  int vocab_size = 32000;
  int width = 4096;
  int mlp_width = 11008;
  int max_positions = 2048;
  double norm_epsilon = 1e-6;
  std::optional<int> kv_heads;   // as many as query heads if empty
  std::optional<int> head_size;  // the width over the query heads if empty
  RopeDialect rope;
};

// Reads the keys that the family shares, which leaves no biases and no windows.
LlamaConfig read_llama_config(const Config& config, const LlamaDefaults& defaults);

// sliding_window, or 0 if it is null.
int read_window(const Config& config);

// Gives `window` to the layers that layer_types marks, or without that key to those from `first_layer` on.
void assign_windows(const Config& config, int window, int first_layer, LlamaConfig& llama);

Tensor llama_layer(const Scope& layer, const LlamaConfig& config, int index, Tensor angles, Tensor x);

Model llama_model(const LlamaConfig& config);

}  // namespace tenon
