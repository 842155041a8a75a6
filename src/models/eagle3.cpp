#include "models/eagle3.h"

#include <fmt/format.h>
#include <algorithm>
#include <string>
#include <vector>
#include "models/draft_layer.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {

namespace {

constexpr const char* kTapsKey = "eagle_aux_hidden_state_layer_ids";

struct Eagle3Config {
  LlamaConfig llama;
  int draft_vocab_size = 0;
  bool norms_each_tap = false;
  bool norms_joined_taps = false;
  bool norms_residual = false;
  bool norms_output = false;
  HeadTables own;
  CacheGroup group;
};

Tensor hidden_of_taps(const Scope& head, const Eagle3Config& config) {
  const float epsilon = config.llama.norm_epsilon;
  std::vector<Tensor> taps = head.recording().taps;
  for (int index = 0; index < std::ssize(taps) && config.norms_each_tap; ++index)
    taps[index] = rms_norm(head / "fc_norm" / index, taps[index], epsilon);
  Tensor joined = join_columns(head, taps);
  if (config.norms_joined_taps) joined = rms_norm(head / "input_norm", joined, epsilon);
  return linear(head / "fc", joined, config.llama.width, {});
}

std::function<Tensor()> follow(const Trunk& trunk, const Eagle3Config& config) {
  const LlamaConfig& llama = config.llama;
  const Scope head = Scope(trunk.root.recording()) / std::string(HeadWeights::kScope);
  const Scope layer = head / "layers" / 0;
  const auto embed = [=] {
    // A table of its own has no rows for media.
    return config.own.embedding
               ? embed_tokens_or_filler({head / "embed_tokens", llama.vocab_size, llama.width}, 1, 0)
               : embed_as_model(trunk);
  };
  const auto enter = [=](Tensor embedded, Tensor before) {
    const Tensor token = rms_norm(layer / "input_layernorm", embedded, llama.norm_epsilon);
    const Tensor hidden = rms_norm(layer / "hidden_norm", before, llama.norm_epsilon);
    return DraftLayer::Inputs{config.norms_residual ? hidden : before, join_columns(layer, {token, hidden})};
  };
  const auto leave = [=](Tensor x) {
    const Tensor normalized = rms_norm(head / "norm", x, llama.norm_epsilon);
    return DraftLayer::Outputs{config.norms_output ? normalized : x, normalized};
  };
  const auto draft_logits = [=](Tensor x) {
    const Table own{head / "lm_head", config.draft_vocab_size, llama.width};
    const Tensor drafted =
        adjust_logits(head, logits(config.own.vocabulary ? own : trunk.vocabulary, x), llama.logit_scale);
    if (config.draft_vocab_size == llama.vocab_size) return drafted;
    return spread_logits(head / std::string(HeadWeights::kSources), drafted, llama.vocab_size);
  };
  return follow_model({layer, llama, 0, embed, enter, leave, draft_logits}, hidden_of_taps(head, config),
                      config.group);
}

void check_kind(const Config& config) {
  const auto names_it = [](const std::string& name) { return name.find("Eagle3") != std::string::npos; };
  if (config.has("speculators_model_type")) {
    if (config.text("speculators_model_type") != "eagle3")
      config.reject("speculators_model_type", "only eagle3 is supported");
  } else if (!config.has("draft_vocab_size") &&
             std::ranges::none_of(config.texts("architectures"), names_it)) {
    config.reject("architectures", "an EAGLE-3 head has Eagle3 in that name, or a draft_vocab_size");
  }
  if (config.has("quantization_config"))
    config.reject(
        "quantization_config",
        "a head is read only unquantized; --speculative-config.quantization quantizes it as it loads");
  const Config eagle = config.part("eagle_config");
  if (!eagle.flag("use_aux_hidden_state", true))
    eagle.reject("use_aux_hidden_state", "only true is supported");
}

// Each is the number of layers that the stream has passed.
std::vector<int> read_taps(const Config& config, int layers) {
  const Config eagle = config.part("eagle_config");
  std::vector<int> taps{2, layers / 2, layers - 3};
  if (config.has(kTapsKey)) {
    taps = config.indices(kTapsKey, layers + 1);
  } else if (eagle.has(kTapsKey)) {
    // These name the layer whose output is read.
    taps = eagle.indices(kTapsKey, layers);
    for (int& tap : taps) ++tap;
  }
  std::ranges::sort(taps);
  if (taps.empty() || taps.front() < 0 || std::ranges::adjacent_find(taps) != taps.end())
    config.reject(kTapsKey,
                  fmt::format("the head must read different ones of the model's {} layers", layers));
  return taps;
}

LlamaConfig read_layer(const Config& config, bool is_speculators, const Model& model) {
  LlamaConfig llama = read_llama_config(config, {.layers = 1});
  if (llama.windows.size() != 1) config.reject("num_hidden_layers", "only a head of one layer is supported");
  if (llama.vocab_size != model.vocab_size)
    config.reject("vocab_size", fmt::format("the model's is {}", model.vocab_size));
  const std::string type = config.text("model_type", "llama");
  if (is_speculators && type != "llama" && type != "qwen3")
    config.reject("model_type", "only llama and qwen3 are supported");
  if (is_speculators ? type == "qwen3"
                     : std::ranges::count(config.texts("architectures"), "Eagle3Qwen3ForCausalLM") > 0)
    llama.attention.head_norm_epsilon = llama.norm_epsilon;
  llama.attention.qkv_style.bias = llama.attention.output_style.bias = config.flag("attention_bias", false);
  llama.mlp.style.bias = config.flag("mlp_bias", false);
  llama.logit_scale = static_cast<float>(config.positive("logit_scale", 1));
  return llama;
}

}  // namespace

DraftHead read_eagle3(const Config& config, const Model& model, HeadTables own) {
  check_kind(config);
  const bool is_speculators = config.has("speculators_model_type");
  const Config layer = is_speculators ? config.part("transformer_layer_config") : config;
  Eagle3Config eagle{
      .llama = read_layer(layer, is_speculators, model),
      .draft_vocab_size = config.count("draft_vocab_size", model.vocab_size),
      .norms_each_tap = config.flag("fc_norm", false),
      .norms_joined_taps =
          config.part("eagle_config").flag("norm_before_fc", config.flag("norm_before_fc", false)),
      .norms_residual = config.flag("norm_before_residual", is_speculators),
      .norms_output = config.flag("norm_output", false),
      .own = own,
      .group = model.cache_groups.front()};
  const int width = eagle.llama.width;
  if (config.count("target_hidden_size", width) != model.trunk_width) {
    const std::string reason = fmt::format("the model's hidden_size is {}", model.trunk_width);
    if (config.has("target_hidden_size")) config.reject("target_hidden_size", reason);
    layer.reject("hidden_size", reason);
  }
  if (eagle.draft_vocab_size > model.vocab_size)
    config.reject("draft_vocab_size", fmt::format("the model has only {} tokens", model.vocab_size));
  const bool has_fewer_tokens = eagle.draft_vocab_size < model.vocab_size;
  eagle.own.embedding |= width != model.trunk_width;
  eagle.own.vocabulary |= width != model.trunk_width || has_fewer_tokens;

  const std::string prefix = fmt::format("{}.", HeadWeights::kScope);
  return {.taps = read_taps(config, model.trunk_layers),
          .follow = [eagle](const Trunk& trunk) { return follow(trunk, eagle); },
          .prefix = prefix,
          .unquantized_prefix = prefix,
          .vocab_size = has_fewer_tokens ? eagle.draft_vocab_size : 0};
}

}  // namespace tenon
