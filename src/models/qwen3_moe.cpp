// Qwen3 with experts in place of most MLPs.

#include <algorithm>
#include "models/architectures.h"
#include "models/qwen2.h"
#include "nn/experts.h"

namespace tenon {

Model qwen3_moe_model(const Config& config, LlamaConfig qwen, const Routing& routing, int expert_width) {
  const GatedMlpConfig dense = qwen.mlp;
  const GatedMlpConfig expert{expert_width, dense.activation};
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

Model read_qwen3_moe(const Config& config) {
  LlamaConfig qwen = read_llama_config(config, {.vocab_size = 151936,
                                                .width = 2048,
                                                .mlp_width = 6144,
                                                .max_positions = 32768,
                                                .kv_heads = 4,
                                                .layers = 24});
  read_qwen3_attention(config, qwen);
  if (config.flag("use_sliding_window", false)) assign_windows(config, read_window(config), 0, qwen);
  Routing routing = read_routing(config, 128, 8);
  routing.normalizes = config.flag("norm_topk_prob", false);
  return qwen3_moe_model(config, qwen, routing, config.count("moe_intermediate_size", 768));
}

}  // namespace tenon
