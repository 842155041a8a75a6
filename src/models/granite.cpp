// Llama with four multipliers, and the same with experts.

#include "models/architectures.h"
#include "models/llama.h"
#include "nn/experts.h"

namespace tenon {
namespace {

LlamaConfig read_granite_config(const Config& config) {
  LlamaConfig granite = read_llama_config(config, {});
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  granite.embedding_scale = multiplier("embedding_multiplier");
  granite.residual_scale = multiplier("residual_multiplier");
  granite.attention.scale = multiplier("attention_multiplier");
  granite.logit_scale = 1 / multiplier("logits_scaling");
  granite.attention.qkv_style.bias = granite.attention.output_style.bias =
      config.flag("attention_bias", false);
  return granite;
}

}  // namespace

Model read_granite(const Config& config) {
  LlamaConfig granite = read_granite_config(config);
  granite.mlp.style.bias = config.flag("mlp_bias", false);
  return llama_model(granite);
}

Model read_granite_moe(const Config& config) {
  LlamaConfig granite = read_granite_config(config);
  const GatedMlpConfig expert = granite.mlp;
  Routing routing = read_routing(config, 8, 2);
  routing.scale = granite.residual_scale;
  granite.feed_forward = [=](const Scope& layer, int /*index*/, Tensor x, Tensor h) {
    const Scope moe = layer / "block_sparse_moe";
    return x + routed_mlps(moe / "experts", h, route(moe / "router" / "layer", h, {routing}), expert);
  };

  Model model = llama_model(granite);
  std::vector<StackedTensor>& stacks = model.stacked_tensors;
  stacks = usual_stacks("block_sparse_moe.experts", "block_sparse_moe.experts", expert);
  stacks.push_back({".block_sparse_moe.input_linear", stacks[0].layers});
  stacks.push_back({".block_sparse_moe.output_linear", stacks[1].layers});
  stacks.push_back({".block_sparse_moe.router", {".block_sparse_moe.router.layer"}});
  return model;
}

}  // namespace tenon
