#pragma once

#include <functional>
#include <set>
#include "models/model.h"
#include "models/rope_config.h"
#include "models/settings.h"
#include "nn/delta_rule.h"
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
  std::vector<int> windows;       // one for each layer; 0 for none
  std::vector<int> cache_groups;  // one for each layer, or none if all are in the first
  float embedding_scale = 1;
  float residual_scale = 1;  // of each block's output
  float logit_scale = 1;
  // So many of the first layers are each followed by a further vector of an image token's features.
  int deepstack_layers = 0;
  float norm_offset = 0;           // added to the gains
  std::set<int> recurrent_layers;  // which have this in place of attention:
  DeltaRuleConfig delta_rule;
  // If set, it takes the place of the MLP, and returns `x` plus what it makes of `h`, which is the norm of
  // `x`.
  std::function<Tensor(const Scope& layer, int index, Tensor x, Tensor h)> feed_forward;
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
  int layers = 32;
  int heads = 32;
};

// Reads the keys that the family shares, which leaves no biases and no windows.
LlamaConfig read_llama_config(const Config& config, const LlamaDefaults& defaults);

// Gives `window` to the layers that layer_types marks, or without that key to those from `first_layer` on.
void assign_windows(const Config& config, int window, int first_layer, LlamaConfig& llama);

Tensor llama_layer(const Scope& layer, const LlamaConfig& config, int index, Tensor angles, Tensor x);
// Its second half.
Tensor llama_feed_forward(const Scope& layer, const LlamaConfig& config, int index, Tensor x);

Model llama_model(LlamaConfig config);

}  // namespace tenon
