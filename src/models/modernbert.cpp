#include "models/architectures.h"
#include "models/rope_config.h"
#include "models/settings.h"
#include "nn/attention.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {
namespace {

struct ModernBertConfig {
  int vocab_size = 0;
  int width = 0;
  AttentionConfig attention;
  std::vector<int> reaches;  // for each layer, how far a query sees to either side; 0 for all
  RopeConfig global_rope;
  RopeConfig local_rope;
  GatedMlpConfig mlp;
  float norm_epsilon = 0;
  bool norm_bias = false;
};

Tensor forward(const Scope& root, const ModernBertConfig& config) {
  const Scope model = root / "model";
  const auto norm = [&](const Scope& scope, Tensor x) {
    return layer_norm(scope, x, config.norm_epsilon, config.norm_bias);
  };
  const Tensor global_angles = rope_angles(model, config.global_rope);
  const Tensor local_angles = rope_angles(model, config.local_rope);
  const auto modernbert_layer = [&](const Scope& layer, int index, Tensor x) {
    AttentionConfig attention = config.attention;
    attention.lookahead = config.reaches[index];
    attention.window = attention.lookahead > 0 ? attention.lookahead + 1 : 0;
    const Tensor h = index == 0 ? x : norm(layer / "attn_norm", x);
    x = x + self_attention(layer / "attn", h, attention, attention.window > 0 ? local_angles : global_angles);
    return x + gated_mlp(layer / "mlp", norm(layer / "mlp_norm", x), config.mlp);
  };
  Tensor x = embed_tokens({model / "embeddings.tok_embeddings", config.vocab_size, config.width});
  x = through_layers(model / "layers", static_cast<int>(config.reaches.size()),
                     norm(model / "embeddings.norm", x), modernbert_layer);
  return pool(root, norm(model / "final_norm", x));
}

RopeConfig read_layer_rope(const Config& config, int head_size, const std::string& layer_type,
                           double usual_base) {
  const RopeSettings rope = read_rope(config, head_size, config.count("max_position_embeddings", 8192),
                                      {.default_base = usual_base, .layer_type = layer_type});
  if (rope.short_rope_length) config.reject("rope_parameters", "ModernBERT does not take longrope");
  return rope.config;
}

std::function<Pooler(int labels)> read_classifier(const Config& config, const ModernBertConfig& bert) {
  const std::string pooling = config.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean") config.reject("classifier_pooling", "it must be cls or mean");
  const PooledLayer dense{.name = "head.dense",
                          .outputs = bert.width,
                          .bias = config.flag("classifier_bias", false),
                          .activation = read_activation(config, "classifier_activation", "gelu")};
  const PooledLayer norm{.kind = PooledLayer::Kind::kLayerNorm,
                         .name = "head.norm",
                         .bias = bert.norm_bias,
                         .epsilon = bert.norm_epsilon};
  return [=](int labels) {
    return Pooler{pooling == "cls" ? PoolMethod::kFirst : PoolMethod::kMean,
                  {dense, norm, {.name = "classifier", .outputs = labels, .bias = true}}};
  };
}

}  // namespace

Model read_modernbert(const Config& config) {
  if (config.has("rope_scaling"))
    config.reject("rope_scaling", "ModernBERT takes it only for each type of layer, in rope_parameters");
  const int width = config.count("hidden_size", 768);
  const int global_every = config.count("global_attn_every_n_layers", 3);
  AttentionConfig attention = read_equal_heads(config, "num_attention_heads", 12, width);
  if (attention.head_size % 2 != 0) config.reject("num_attention_heads", "the size of a head must be even");
  attention.bidirectional = true;
  attention.fused_qkv = "Wqkv";
  attention.output = "Wo";
  attention.qkv_style.bias = attention.output_style.bias = config.flag("attention_bias", false);
  const ModernBertConfig bert{
      .vocab_size = config.count("vocab_size", 50368),
      .width = width,
      .attention = attention,
      .reaches = read_layer_windows(config, read_layer_count(config, "num_hidden_layers", 22),
                                    config.count("local_attention", 128, 2) / 2,
                                    [&](int layer) { return layer % global_every != 0; }),
      .global_rope = read_layer_rope(config, attention.head_size, "full_attention",
                                     config.positive("global_rope_theta", 160000)),
      .local_rope = read_layer_rope(config, attention.head_size, "sliding_attention",
                                    config.positive("local_rope_theta", 10000)),
      .mlp = {.width = config.count("intermediate_size", 1152),
              .activation = read_activation(config, "hidden_activation", "gelu"),
              .style = {.bias = config.flag("mlp_bias", false)},
              .layout = GatedMlpConfig::Layout::kHalves,
              .down = "Wo",
              .gate_up = "Wi"},
      .norm_epsilon = static_cast<float>(config.positive("norm_eps", 1e-5)),
      .norm_bias = config.flag("norm_bias", false)};

  Model model{bert.vocab_size, config.count("max_position_embeddings", 8192),
              [bert](const Scope& root) { return forward(root, bert); }};
  model.cache_groups = {{.transient = true}};
  model.unused = {"head.", "decoder.", "classifier."};
  const auto classifier = read_classifier(config, bert);
  model.text_encoder = {.classifier = classifier, .token_classifier = classifier};
  return model;
}

}  // namespace tenon
