#include "models/architectures.h"
#include "models/settings.h"
#include "nn/attention.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
// BERT, and RoBERTa, which differs only in how it numbers positions and in its classifier.
namespace {

struct BertConfig {
  std::string name;  // of the model in a checkpoint that has a head
  int vocab_size = 0;
  int positions = 0;
  int segments = 0;
  int layers = 0;
  int width = 0;
  AttentionConfig attention;
  int mlp_width = 0;
  Activation activation = Activation::kGelu;
  float norm_epsilon = 0;
};

Tensor embeddings(const Scope& scope, const BertConfig& config) {
  const Table segments{scope / "token_type_embeddings", config.segments, config.width};
  const Table positions{scope / "position_embeddings", config.positions, config.width};
  Tensor x = embed_tokens({scope / "word_embeddings", config.vocab_size, config.width});
  x = add(scope, x, look_up(segments, kSegmentIds, x.rows));
  x = add(scope, x, look_up(positions, kPositionIds, x.rows));
  return layer_norm(scope / "LayerNorm", x, config.norm_epsilon);
}

Tensor bert_layer(const Scope& layer, const BertConfig& config, Tensor x) {
  x = x + self_attention(layer / "attention", x, config.attention);
  x = layer_norm(layer / "attention.output.LayerNorm", x, config.norm_epsilon);
  x = x + plain_mlp(layer / "intermediate.dense", layer / "output.dense", x, config.mlp_width,
                    config.activation, {.bias = true});
  return layer_norm(layer / "output.LayerNorm", x, config.norm_epsilon);
}

Tensor forward(const Scope& root, const BertConfig& config) {
  const Scope model = root / config.name;
  const Tensor x = through_layers(
      model / "encoder.layer", config.layers, embeddings(model / "embeddings", config),
      [&](const Scope& layer, int /*index*/, Tensor input) { return bert_layer(layer, config, input); });
  return pool(root, x);
}

// `dense` and `classifier` name the two layers that classify a text from its first token.
Model bert_model(const Config& config, const std::string& name, const std::string& dense,
                 const std::string& classifier) {
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.reject("position_embedding_type", "only absolute is supported");
  if (config.flag("is_decoder", false)) config.reject("is_decoder", "Tenon runs BERT only as an encoder");
  const int width = config.count("hidden_size", 768);
  BertConfig bert{.name = name,
                  .vocab_size = config.count("vocab_size", name == "bert" ? 30522 : 50265),
                  .positions = config.count("max_position_embeddings", 512),
                  .segments = config.count("type_vocab_size", 2),
                  .layers = read_layer_count(config, "num_hidden_layers", 12),
                  .width = width,
                  .attention = read_equal_heads(config, "num_attention_heads", 12, width),
                  .mlp_width = config.count("intermediate_size", 3072),
                  .activation = read_activation(config, "hidden_act", "gelu"),
                  .norm_epsilon = static_cast<float>(config.positive("layer_norm_eps", 1e-12))};
  bert.attention.bidirectional = true;
  bert.attention.qkv_names = {"self.query", "self.key", "self.value"};
  bert.attention.output = "output.dense";
  bert.attention.qkv_style.bias = bert.attention.output_style.bias = true;

  Model model{bert.vocab_size, bert.positions, [bert](const Scope& root) { return forward(root, bert); }};
  model.cache_groups = {{.transient = true}};
  model.unused = {"pooler.",    "embeddings.position_ids", "embeddings.token_type_ids", "cls.", "lm_head.",
                  "classifier."};
  model.text_encoder = {
      .segments = bert.segments,
      .classifier =
          [=](int labels) {
            return Pooler{PoolMethod::kFirst,
                          {{.name = dense, .outputs = width, .bias = true, .activation = Activation::kTanh},
                           {.name = classifier, .outputs = labels, .bias = true}}};
          },
      .token_classifier =
          [](int labels) {
            return Pooler{PoolMethod::kFirst, {{.name = "classifier", .outputs = labels, .bias = true}}};
          }};
  return model;
}

}  // namespace

Model read_bert(const Config& config) {
  return bert_model(config, "bert", "bert.pooler.dense", "classifier");
}

Model read_roberta(const Config& config) {
  Model model = bert_model(config, "roberta", "classifier.dense", "classifier.out_proj");
  const TokenId padding = config.count("pad_token_id", 1, 0);
  model.max_length -= padding + 1;
  if (model.max_length < 1) config.reject("pad_token_id", "positions begin after it, and none is left");
  model.text_encoder->padding_token = padding;
  return model;
}

}  // namespace tenon
