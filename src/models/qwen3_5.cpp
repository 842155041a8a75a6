#include <algorithm>
#include "models/architectures.h"
#include "models/llama.h"
#include "models/mtp.h"
#include "models/qwen_vision.h"
#include "models/settings.h"
#include "nn/experts.h"
#include "nn/rows.h"

namespace tenon {

namespace {

// Qwen3-Next and Qwen3.5: recurrent layers, with a layer of gated attention after every few.
struct QwenHybridConfig {
  LlamaConfig llama;
  std::vector<StackedTensor> stacked_tensors;
};

enum class QwenHybrid : uint8_t { kDense, kMoe, kNext };

constexpr int kMostWidth = 1 << 18;

LlamaDefaults defaults_of(QwenHybrid kind) {
  const bool is_dense = kind == QwenHybrid::kDense;
  return {.vocab_size = kind == QwenHybrid::kNext ? 151936 : 248320,
          .width = is_dense ? 4096 : 2048,
          .mlp_width = is_dense ? 12288 : 5632,
          .max_positions = 32768,
          .kv_heads = is_dense ? 4 : 2,
          .head_size = 256,
          .rope = {.partial = true,
                   .default_share = 0.25,
                   .sections = kind == QwenHybrid::kNext ? RopeSections{} : RopeSections{11, 11, 10, true}},
          .layers = is_dense                   ? 32
                    : kind == QwenHybrid::kMoe ? 40
                                               : 48,
          .heads = 16};
}

DeltaRuleConfig read_delta_rule(const Config& config) {
  constexpr int kMostHeads = 1024;
  const DeltaRuleConfig rule{read_bounded(config, "linear_num_key_heads", 16, kMostHeads),
                             read_bounded(config, "linear_num_value_heads", 32, kMostHeads),
                             read_bounded(config, "linear_key_head_dim", 128, StateShape::kMostSize),
                             read_bounded(config, "linear_value_head_dim", 128, StateShape::kMostSize),
                             read_bounded(config, "linear_conv_kernel_dim", 4, StateShape::kMostTaps)};
  if (rule.value_heads % rule.key_heads != 0)
    config.reject("linear_num_key_heads", fmt::format("it must divide the {} value heads", rule.value_heads));
  if (read_activation(config, "hidden_act", "silu") != Activation::kSilu)
    config.reject("hidden_act", "recurrent layers support only silu");
  if (const std::string gate = config.text("output_gate_type", "silu"); gate != "silu" && gate != "swish")
    config.reject("output_gate_type", "only silu is supported");
  return rule;
}

// Routed experts, and a shared one behind a gate.
void add_experts(const Config& config, QwenHybrid kind, QwenHybridConfig& qwen) {
  const bool is_next = kind == QwenHybrid::kNext;
  const GatedMlpConfig dense = qwen.llama.mlp;
  const GatedMlpConfig expert{read_bounded(config, "moe_intermediate_size", 512, kMostWidth)};
  const GatedMlpConfig shared{read_bounded(config, "shared_expert_intermediate_size", 512, kMostWidth)};
  Routing routing = is_next ? read_routing(config, 512, 10) : read_routing(config, 256, 8);
  routing.normalizes = !is_next || config.flag("norm_topk_prob", true);
  const auto is_sparse = is_next ? read_sparse_layers(config) : [](int /*layer*/) { return true; };

  qwen.llama.feed_forward = [=](const Scope& layer, int index, Tensor x, Tensor h) {
    const Scope mlp = layer / "mlp";
    if (!is_sparse(index)) return x + gated_mlp(mlp, h, dense);
    Projection always = gated_mlp(mlp / "shared_expert", h, shared);
    always.input =
        times_sigmoid(mlp, always.input, small_linear({{mlp / "shared_expert_gate", 1, {0, 1}}}, h));
    x = x + always;
    return x + routed_mlps(mlp / "experts", h, route(mlp / "gate", h, {routing}), expert);
  };
  qwen.stacked_tensors = usual_stacks("mlp.experts", "mlp.experts", expert);
}

// `config` is the text model's.
QwenHybridConfig read_qwen_hybrid_config(const Config& config, QwenHybrid kind) {
  QwenHybridConfig qwen{read_llama_config(config, defaults_of(kind))};
  LlamaConfig& llama = qwen.llama;
  llama.norm_offset = llama.attention.head_norm_offset = 1;
  llama.attention.head_norm_epsilon = llama.norm_epsilon;
  llama.attention.qkv_style.bias = llama.attention.output_style.bias = config.flag("attention_bias", false);
  llama.attention.gates_results = true;
  if (!config.flag("attn_output_gate", true)) config.reject("attn_output_gate", "only true is supported");
  const int interval = config.count("full_attention_interval", 4);
  llama.recurrent_layers =
      read_layers_of_type(config, static_cast<int>(llama.windows.size()), "linear_attention",
                          [&](int layer) { return (layer + 1) % interval != 0; });
  llama.delta_rule = read_delta_rule(config);
  llama.delta_rule.norm_epsilon = llama.norm_epsilon;
  llama.delta_rule.fused_by_group = kind == QwenHybrid::kNext;
  if (kind != QwenHybrid::kDense) add_experts(config, kind, qwen);
  return qwen;
}

Model read_text(const Config& config, QwenHybrid kind) {
  const auto [llama, stacked_tensors] = read_qwen_hybrid_config(config, kind);
  Model model = llama_model(llama);
  model.stacked_tensors = stacked_tensors;
  model.aliases = {{"model.", "model.language_model."}};
  model.unused = {"mtp.", "visual."};
  // Qwen3-Next has one, and does not say so.
  if (config.count("mtp_num_hidden_layers", 1, 0) > 0) {
    model.mtp =
        mtp_head(llama, 0, {"mtp", "layers.0", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"},
                 model.cache_groups.front());
  }
  return model;
}

Model read_multimodal(const Config& config, const std::string& text_type, QwenHybrid kind) {
  Model model = read_language_model(config, {text_type});
  model.aliases = {{"language_model.model.", "model.language_model."},
                   {"language_model.lm_head.", "lm_head."}};
  if (!config.has("vision_config")) return model;
  const int width = config.part("text_config").count("hidden_size", defaults_of(kind).width);
  add_qwen3_tower(config, width, {}, {.image_start = 248053, .image = 248056}, model);
  return model;
}

}  // namespace

Model read_qwen3_next(const Config& config) { return read_text(config, QwenHybrid::kNext); }
Model read_qwen3_5_text(const Config& config) { return read_text(config, QwenHybrid::kDense); }
Model read_qwen3_5_moe_text(const Config& config) { return read_text(config, QwenHybrid::kMoe); }
Model read_qwen3_5(const Config& config) {
  return read_multimodal(config, "qwen3_5_text", QwenHybrid::kDense);
}
Model read_qwen3_5_moe(const Config& config) {
  return read_multimodal(config, "qwen3_5_moe_text", QwenHybrid::kMoe);
}

}  // namespace tenon
