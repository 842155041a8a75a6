// Mistral with experts in place of each MLP.

#include "models/architectures.h"
#include "models/llama.h"
#include "nn/experts.h"

namespace tenon {

Model read_mixtral(const Config& config) {
  LlamaConfig mixtral = read_llama_config(config, {.mlp_width = 14336,
                                                   .max_positions = 131072,
                                                   .norm_epsilon = 1e-5,
                                                   .kv_heads = 8,
                                                   .rope = {.default_base = 1e6}});
  if (config.has("sliding_window")) assign_windows(config, read_window(config), 0, mixtral);
  const GatedMlpConfig expert{.width = mixtral.mlp.width,
                              .activation = mixtral.mlp.activation,
                              .gate = "w1",
                              .up = "w3",
                              .down = "w2"};
  const Routing routing = read_routing(config, 8, 2);
  mixtral.feed_forward = [=](const Scope& layer, int /*index*/, Tensor x, Tensor h) {
    const Scope moe = layer / "block_sparse_moe";
    return x + routed_mlps(moe / "experts", h, route(moe / "gate", h, {routing}), expert);
  };

  Model model = llama_model(mixtral);
  model.stacked_tensors = usual_stacks("mlp.experts", "block_sparse_moe.experts", expert);
  model.stacked_tensors.push_back({".mlp.gate", {".block_sparse_moe.gate"}});
  return model;
}

}  // namespace tenon
