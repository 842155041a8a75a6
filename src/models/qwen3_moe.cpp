// Qwen3 with experts in place of most MLPs.

#include <algorithm>
#include "models/architectures.h"
#include "models/llama.h"
#include "nn/experts.h"

namespace tenon {

Model read_qwen3_moe(const Config& config) {
  LlamaConfig qwen = read_llama_config(config, {.vocab_size = 151936,
                                                .width = 2048,
                                                .mlp_width = 6144,
                                                .max_positions = 32768,
                                                .kv_heads = 4,
                                                .layers = 24});
  qwen.attention.head_norm_epsilon = qwen.norm_epsilon;
  qwen.attention.qkv_style.bias = qwen.attention.output_style.bias = config.flag("attention_bias", false);
  if (config.flag("use_sliding_window", false)) assign_windows(config, read_window(config), 0, qwen);

  const GatedMlpConfig dense = qwen.mlp;
  const GatedMlpConfig expert{config.count("moe_intermediate_size", 768), dense.activation};
  Routing routing = read_routing(config, 128, 8);
  routing.normalizes = config.flag("norm_topk_prob", false);
  const auto is_sparse = read_sparse_layers(config);

  qwen.feed_forward = [=](const Scope& layer, int index, Tensor x, Tensor h) {
    const Scope mlp = layer / "mlp";
    if (!is_sparse(index)) return x + gated_mlp(mlp, h, dense);
    return x + routed_mlps(mlp / "experts", h, route(mlp / "gate", h, {routing}), expert);
  };

  Model model = llama_model(qwen);
  model.stacked_tensors = usual_stacks("mlp.experts", "mlp.experts", expert);
  return model;
}

}  // namespace tenon
