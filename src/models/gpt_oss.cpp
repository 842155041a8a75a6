// gpt-oss: sinks, a window in every other layer, and experts with biases and a clamped gate.

#include <fmt/core.h>
#include "models/architectures.h"
#include "models/llama.h"
#include "nn/experts.h"

namespace tenon {
namespace {

constexpr const char* kUsualRope =
    R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";
constexpr double kGateSlope = 1.702;  // see Activation::kGegelu

}  // namespace

Model read_gpt_oss(const Config& config) {
  LlamaConfig oss =
      read_llama_config(config, {.vocab_size = 201088,
                                 .width = 2880,
                                 .mlp_width = 2880,
                                 .max_positions = 131072,
                                 .norm_epsilon = 1e-5,
                                 .kv_heads = 8,
                                 .head_size = 64,
                                 .rope = {.default_base = 150000, .default_parameters = kUsualRope},
                                 .layers = 36,
                                 .heads = 64});
  oss.attention.sinks = true;
  oss.attention.qkv_style.bias = oss.attention.output_style.bias = config.flag("attention_bias", true);
  oss.windows = read_layer_windows(config, static_cast<int>(oss.windows.size()), read_window(config, 128),
                                   [](int layer) { return layer % 2 == 0; });

  if (config.positive("swiglu_alpha", kGateSlope) != kGateSlope)
    config.reject("swiglu_alpha", fmt::format("only {} is supported", kGateSlope));
  const GatedMlpConfig expert{.width = oss.mlp.width,
                              .activation = Activation::kGegelu,
                              .style = {.bias = true},
                              .layout = GatedMlpConfig::Layout::kInterleaved,
                              .limit = static_cast<float>(config.positive("swiglu_limit", 7)),
                              .up = "gate_up_proj"};
  const Routing routing = read_routing(config, 128, 4);
  oss.feed_forward = [=](const Scope& layer, int /*index*/, Tensor x, Tensor h) {
    const Scope mlp = layer / "mlp";
    return x + routed_mlps(mlp / "experts", h, route(mlp / "router", h, {.routing = routing, .bias = true}),
                           expert);
  };

  Model model = llama_model(oss);
  model.dtype = DType::kBF16;
  for (const std::string& name : {expert.up, expert.down}) {
    model.stacked_tensors.push_back(
        {fmt::format(".experts.{}", name), {fmt::format(".experts.{}.{}", kEachExpert, name)}, true});
  }
  return model;
}

}  // namespace tenon
