#include "checkpoint/quantized/quantization_config.h"

#include <algorithm>
#include <array>

namespace tenon {
namespace {

using Kind = LayerName::Kind;

Kind kind_of(const std::string& layer) {
  constexpr std::array kTowers{"vision_tower.",    "vision_model.", "model.vision_model.",
                               "model.connector.", "audio_tower.",  "multi_modal_projector",
                               "embed_vision.",    "visual."};
  if (layer.ends_with("embed_tokens") || layer.ends_with("embed_tokens_per_layer") ||
      layer.ends_with("wte") || layer.ends_with("word_embeddings") || layer.ends_with("tok_embeddings"))
    return Kind::kEmbedding;
  if (layer.ends_with("lm_head") || layer == "proj_out") return Kind::kHead;
  if (layer == "multi_modal_projector.projection") return Kind::kParameter;
  if (layer.starts_with("transformer.h.")) return Kind::kTransposed;
  const bool in_tower =
      std::ranges::any_of(kTowers, [&](const char* start) { return layer.starts_with(start); });
  return in_tower ? Kind::kTower : Kind::kLinear;
}

LayerName name_of_layer(const std::string& tensor, const std::vector<Alias>& aliases) {
  LayerName layer{kind_of(layer_of(tensor)), {layer_of(tensor)}};
  for (const auto& [prefix, stored] : aliases) {
    if (tensor.starts_with(prefix))
      layer.spellings.push_back(layer_of(stored + tensor.substr(prefix.size())));
  }
  // transformers holds a language model's head outside it.
  if (layer.kind == Kind::kHead) layer.spellings.emplace_back("lm_head");
  return layer;
}

}  // namespace

void QuantizationConfig::add(const Config& config, std::string prefix, std::vector<Alias> aliases) {
  // Early versions of compressed-tensors wrote the second.
  const auto settings =
      config.object(config.has("quantization_config") ? "quantization_config" : "compression_config");
  if (settings)
    parts_.push_back({std::move(prefix), std::move(aliases), read_quantization_method(*settings)});
}

Packing QuantizationConfig::packing_of(const StoredTensor& tensor) const {
  if (tensor.shape.size() != 2) return {};  // no method quantizes a convolution
  const auto part = std::find_if(parts_.rbegin(), parts_.rend(),
                                 [&](const Part& each) { return tensor.name.starts_with(each.prefix); });
  if (part == parts_.rend()) return {};
  const LayerName layer = name_of_layer(tensor.name, part->aliases);
  for (const LayerRule& rule : part->method.rules) {
    if (rule.applies(layer)) return rule.packing;
  }
  return {};
}

}  // namespace tenon
