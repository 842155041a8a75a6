// GLM-4.5 and its successors: a few dense layers, and then shared experts beside groups of routed ones.

#include <fmt/core.h>
#include "models/architectures.h"
#include "models/llama.h"
#include "models/mtp.h"
#include "nn/experts.h"

namespace tenon {
namespace {

Routing read_grouped_routing(const Config& config) {
  Routing routing = read_routing(config, 128, 8);
  routing.score = Routing::Score::kSigmoid;
  routing.normalizes = config.flag("norm_topk_prob", true);
  routing.scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
  routing.groups = config.count("n_group", 1);
  routing.top_groups = config.count("topk_group", 1);
  const int size = routing.experts / routing.groups;
  if (routing.experts % routing.groups != 0 || (routing.groups > 1 && size < 2)) {
    config.reject("n_group",
                  fmt::format("it must divide the {} experts into groups of two or more", routing.experts));
  }
  if (routing.top_groups > routing.groups || routing.top_groups * size < routing.top_k) {
    config.reject("topk_group", fmt::format("it must be from {} to {}, to hold the {} experts of a token",
                                            ceil_div(routing.top_k, size), routing.groups, routing.top_k));
  }
  return routing;
}

}  // namespace

Model read_glm4_moe(const Config& config) {
  LlamaConfig glm = read_llama_config(config, {.vocab_size = 151552,
                                               .mlp_width = 10944,
                                               .max_positions = 131072,
                                               .norm_epsilon = 1e-5,
                                               .kv_heads = 8,
                                               .rope = {.partial = true, .default_share = 0.5},
                                               .layers = 46,
                                               .heads = 96});
  glm.attention.qkv_style.bias = config.flag("attention_bias", false);
  if (config.flag("use_qk_norm", false)) glm.attention.head_norm_epsilon = glm.norm_epsilon;

  const GatedMlpConfig dense = glm.mlp;
  const GatedMlpConfig expert{read_bounded(config, "moe_intermediate_size", 1408, 1 << 18), dense.activation};
  const GatedMlpConfig shared{expert.width * read_bounded(config, "n_shared_experts", 1, 64),
                              dense.activation};
  const Routing routing = read_grouped_routing(config);
  const int dense_layers = config.count("first_k_dense_replace", 1, 0);
  glm.feed_forward = [=](const Scope& layer, int index, Tensor x, Tensor h) {
    const Scope mlp = layer / "mlp";
    if (index < dense_layers) return x + gated_mlp(mlp, h, dense);
    const Routed routed =
        route(mlp / "gate", h, {.routing = routing, .choice_bias = mlp / "gate" / "e_score_correction_bias"});
    x = x + gated_mlp(mlp / "shared_experts", h, shared);
    return x + routed_mlps(mlp / "experts", h, routed, expert);
  };

  Model model = llama_model(glm);
  model.stacked_tensors = usual_stacks("mlp.experts", "mlp.experts", expert);
  // The layer after the last predicts a second token.
  if (config.count("num_nextn_predict_layers", 1, 0) > 0) {
    const int last = model.trunk_layers;
    model.unused = {fmt::format("layers.{}.", last)};
    model.mtp =
        mtp_head(glm, last,
                 {fmt::format("model.layers.{}", last), "", "enorm", "hnorm", "eh_proj", "shared_head.norm"},
                 model.cache_groups.front());
  }
  return model;
}

}  // namespace tenon
