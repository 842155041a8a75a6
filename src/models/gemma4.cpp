// Gemma 4's language model: dense, with experts beside each MLP, or in E2B and E4B with an input for each
// layer and shared caches.

#include <fmt/core.h>
#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include "models/architectures.h"
#include "models/gemma.h"
#include "models/settings.h"
#include "nn/cache_groups.h"
#include "nn/experts.h"
#include "nn/layers.h"
#include "nn/rows.h"

namespace tenon {
namespace {

constexpr const char* kUsualFullRope = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})";

struct Gemma4Config {
  GemmaConfig gemma;
  std::optional<Routing> routing;
  GatedMlpConfig expert;

  int layer_input_width = 0;
  int layer_input_vocab_size = 0;
  TokenId padding = 0;

  // The layers after these read the cache of the last of them that has the same window.
  int caching_layers = 0;
  int first_lender = 0;
  bool borrowers_double_mlp = false;

  int layers() const { return static_cast<int>(gemma.layers.size()); }
};

// Every layer's, side by side.
Tensor layer_inputs(const Scope& model, const Gemma4Config& config, Tensor x) {
  const int width = config.layer_input_width;
  const Table table{model / "embed_tokens_per_layer", config.layer_input_vocab_size, config.layers() * width};
  const Tensor projected = linear(model / "per_layer_model_projection", x, table.width, {},
                                  {.scale = 1 / std::sqrt(static_cast<float>(x.width))});
  const Tensor embedded = embed_tokens_or_filler(table, std::sqrt(static_cast<float>(width)), config.padding);
  return embedded + Normalized{model, projected,
                               replicated_vector(model / "per_layer_projection_norm" / "weight", width),
                               config.gemma.norm_epsilon, constant_vector(model, 1, std::sqrt(0.5F))};
}

Tensor feed_forward(const Scope& layer, const Gemma4Config& config, int index, Tensor x) {
  const auto norm = [&](const char* name, Tensor y) { return gemma_norm(layer / name, y, config.gemma); };
  GatedMlpConfig mlp = config.gemma.mlp;
  if (config.borrowers_double_mlp && index >= config.caching_layers) mlp.width *= 2;
  Tensor dense =
      project(gated_mlp(layer / "mlp", norm("pre_feedforward_layernorm", x).value(), mlp), x.width);
  if (!config.routing) return dense;

  dense = norm("post_feedforward_layernorm_1", dense).value();
  const Scope router = layer / "router";
  const WeightId gain =
      replicated_vector(router / "scale", x.width, 0, 1 / std::sqrt(static_cast<float>(x.width)));
  const Routed routed = route(router / "proj", Normalized{router, x, gain, config.gemma.norm_epsilon}.value(),
                              {.routing = *config.routing, .expert_scales = router / "per_expert_scale"});
  const Tensor h = norm("pre_feedforward_layernorm_2", x).value();
  return dense + norm("post_feedforward_layernorm_2",
                      routed_mlps(layer / "experts", h, routed, config.expert).value());
}

Tensor forward(const Scope& root, const Gemma4Config& config) {
  const GemmaConfig& gemma = config.gemma;
  const GemmaAngles angles(root, gemma);
  const Tensor embeddings = gemma_embeddings(root, gemma);
  const bool has_inputs = config.layer_input_width > 0;
  Tensor inputs = has_inputs ? layer_inputs(root / "model", config, embeddings) : Tensor();
  std::map<int, OwnHeads> latest;  // by window

  const auto attend = [&](const Scope& scope, int index, Tensor h) {
    const AttentionConfig& attention = gemma.layers[index];
    if (index >= config.caching_layers) {
      const OwnHeads lent = latest.at(attention.window).lent_to(scope);
      return lent.attend_to_cache(lent.queries_of(h, angles.of(attention)));
    }
    const OwnHeads& heads =
        latest.insert_or_assign(attention.window, OwnHeads(scope, attention, CacheKind::kSelf)).first->second;
    return heads.attend_to_own_rows(h, angles.of(attention));
  };
  const auto gemma_layer = [&](const Scope& layer, int index, Tensor x) {
    const auto norm = [&](const char* name, Tensor y) { return gemma_norm(layer / name, y, gemma); };
    const auto scaled = [&](Normalized last) {
      last.scale = replicated_vector(layer / "layer_scalar", 1);
      return last;
    };
    x = x + norm("post_attention_layernorm",
                 project(attend(layer / "self_attn", index, norm("input_layernorm", x).value()), x.width));
    const Normalized fed = norm("post_feedforward_layernorm", feed_forward(layer, config, index, x));
    if (!has_inputs) return x + scaled(fed);

    x = x + fed;
    Tensor h = linear(layer / "per_layer_input_gate", x, config.layer_input_width, {},
                      {.activation = gemma.mlp.activation});
    h = multiply(layer, h, inputs, index * config.layer_input_width);
    return x +
           scaled(norm("post_per_layer_input_norm", linear(layer / "per_layer_projection", h, x.width, {})));
  };
  const LayerTies ties{config.layers() - config.first_lender, has_inputs ? &inputs : nullptr};
  return gemma_logits(
      root, through_layers(root / "model" / "layers", config.layers(), embeddings, gemma_layer, ties), gemma);
}

// Newer files say how each global layer differs, and all must differ alike.
Json global_overrides(const Config& config, const GemmaConfig& gemma) {
  const Config all = config.part("per_layer_config");
  std::vector<Json> by_layer(gemma.layers.size(), Json::object());
  for (const auto& [key, value] : all.json().items()) {
    size_t index = by_layer.size();
    std::from_chars(key.data(), key.data() + key.size(), index);
    if (index < by_layer.size()) by_layer[index] = all.part(key).json();
  }
  for (size_t index = 0; index < by_layer.size(); ++index) {
    const Json& own = by_layer[index];
    if (own.size() == own.count("head_dim") + own.count("num_key_value_heads") &&
        (gemma.layers[index].window > 0 ? own.empty() : own == by_layer.back()))
      continue;
    config.reject(
        "per_layer_config",
        "it may only give all of the full_attention layers one head_dim and one num_key_value_heads");
  }
  return by_layer.back();
}

AttentionConfig read_global_heads(const Config& config, const GemmaConfig& gemma) {
  AttentionConfig heads = gemma.layers.back();
  const bool is_listed = config.has("per_layer_config");
  const Config holder = is_listed ? Config::parse(global_overrides(config, gemma).dump()) : config;
  const std::string size_key = is_listed ? "head_dim" : "global_head_dim";
  const std::string kv_key = is_listed ? "num_key_value_heads" : "num_global_key_value_heads";
  heads.values_are_keys = config.flag("attention_k_eq_v", false);
  heads.head_size =
      read_bounded(holder, size_key, is_listed ? heads.head_size : 512, (1 << 24) / heads.query_heads);
  if (is_listed || heads.values_are_keys) heads.kv_heads = holder.count(kv_key, heads.kv_heads);
  if (heads.head_size % 2 != 0) holder.reject(size_key, "it must be even");
  if (heads.query_heads % heads.kv_heads != 0)
    holder.reject(kv_key, fmt::format("it must divide the {} query heads", heads.query_heads));
  return heads;
}

void read_attention(const Config& config, GemmaConfig& gemma) {
  const std::string both_ways = config.text("use_bidirectional_attention", "");
  if (!both_ways.empty() && both_ways != "vision")
    config.reject("use_bidirectional_attention", "only causal models are supported");
  if (read_window(config) == 0) config.reject("sliding_window", "it must be a number");
  gemma.layers.back().window = 0;
  const AttentionConfig global = read_global_heads(config, gemma);
  gemma.window_rope = read_gemma_rope(config, true, gemma.layers.back().head_size);
  gemma.full_rope = read_gemma_rope(config, false, global.head_size, kUsualFullRope);
  for (AttentionConfig& layer : gemma.layers) {
    if (layer.window == 0) layer = global;
    layer.scale = 1;
    layer.head_norm_epsilon = gemma.norm_epsilon;
    layer.norms_values = true;
    layer.bidirectional = layer.window > 0 && !both_ways.empty();
  }
}

void read_sharing(const Config& config, Gemma4Config& gemma4) {
  const std::vector<AttentionConfig>& layers = gemma4.gemma.layers;
  const std::string key = "num_kv_shared_layers";
  gemma4.caching_layers = std::max(0, gemma4.layers() - config.count(key, 0, 0));
  gemma4.borrowers_double_mlp = config.flag("use_double_wide_mlp", false);
  gemma4.first_lender = gemma4.layers();
  for (int borrower = gemma4.caching_layers; borrower < gemma4.layers(); ++borrower) {
    int lender = gemma4.caching_layers - 1;
    while (lender >= 0 && layers[lender].window != layers[borrower].window) --lender;
    if (lender < 0)
      config.reject(key,
                    fmt::format("it leaves layer {} no earlier layer of its type to share with", borrower));
    gemma4.first_lender = std::min(gemma4.first_lender, lender);
  }
}

void read_layer_inputs(const Config& config, Gemma4Config& gemma4) {
  const std::string width_key = "hidden_size_per_layer_input";
  const std::string vocab_key = "vocab_size_per_layer_input";
  gemma4.layer_input_width = config.is_null(width_key) ? 0 : config.count(width_key, 256, 0);
  if (gemma4.layer_input_width == 0) return;
  if (gemma4.layer_input_width % kPanel != 0 || gemma4.layer_input_width > (1 << 24) / gemma4.layers()) {
    config.reject(
        width_key,
        fmt::format("it must be a multiple of {}, and at most 2^24 for all layers together", kPanel));
  }
  gemma4.layer_input_vocab_size = config.count(vocab_key, 262144);
  gemma4.padding = config.count("pad_token_id", 0, 0);
  if (gemma4.layer_input_vocab_size < std::max(gemma4.gemma.vocab_size, gemma4.padding + 1))
    config.reject(vocab_key, "it must cover vocab_size and pad_token_id");
}

}  // namespace

Model read_gemma4_text(const Config& config) {
  Gemma4Config gemma4{read_gemma_config(config, {.vocab_size = 262144, .layers = 30, .window = 512})};
  GemmaConfig& gemma = gemma4.gemma;
  read_attention(config, gemma);
  read_sharing(config, gemma4);
  read_layer_inputs(config, gemma4);
  if (config.flag("enable_moe_block", false)) {
    gemma4.routing = read_routing(config, 128, 8);
    gemma4.expert = {config.count("moe_intermediate_size"), gemma.mlp.activation};
  }

  Model model{.vocab_size = gemma.vocab_size,
              .max_length = gemma.max_length,
              .ties_embeddings = gemma.tied_embeddings,
              .stacked_tensors = usual_stacks("experts", "experts", gemma4.expert),
              .cache_groups = assign_cache_groups(std::span(gemma.layers).first(gemma4.caching_layers))};
  // Some files keep what a layer would need if it had a cache of its own.
  for (int index = gemma4.caching_layers; index < gemma4.layers(); ++index) {
    for (const char* start : {"k_", "v_"})
      model.unused.push_back(fmt::format("layers.{}.self_attn.{}", index, start));
  }
  model.forward = [gemma4](const Scope& root) { return forward(root, gemma4); };
  return model;
}

}  // namespace tenon
