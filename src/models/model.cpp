#include "models/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/stored_head.h"
#include "models/architectures.h"

namespace tenon {
namespace {

DType dtype_of(const Config& config, DType usual) {
  const std::string key = config.has("dtype") ? "dtype" : "torch_dtype";
  if (!config.has(key) && config.has("text_config")) return dtype_of(config.part("text_config"), usual);
  const auto dtype = parse_dtype(config.text(key, std::string(name_of(usual))));
  if (!dtype) config.reject(key, "only bfloat16, float16 and float32 are supported");
  return *dtype;
}

void read_quantization(const Config& config, Model& model) {
  const auto stored = std::make_shared<QuantizationConfig>();
  stored->add(config, "", model.aliases);
  // A part that was quantized by itself has names of its own for its layers.
  std::vector<LinkedPart> parts = model.linked_parts;
  if (parts.empty()) parts.push_back({"text_config", {{"language_model.", ""}}});
  for (auto& [key, aliases] : parts) {
    aliases.insert(aliases.end(), model.aliases.begin(), model.aliases.end());
    stored->add(config.part(key), aliases.front().prefix, aliases);
  }
  model.quantization = stored->method();
  if (model.quantization == Quantization::kOff) return;
  model.quantization_config = stored;
  model.stored_format = [stored](const StoredTensor& tensor, int inputs) {
    return stored->packing_of(tensor).format(inputs);
  };
}

}  // namespace

Model read_model(const Config& config) {
  const Architecture& architecture = architecture_of(config);
  Model model = architecture.read(config);
  model.architecture = architecture_name(config);
  if (!model.text_encoder && !config.flag("is_causal", true))
    config.reject("is_causal", "Tenon runs this architecture only with causal attention");
  model.dtype = dtype_of(config, model.dtype);
  read_quantization(config, model);
  return model;
}

Model read_model(const Config& config, const std::filesystem::path& folder) {
  Model model = read_model(config);
  if (!model.ties_embeddings || !has_own_head(Safetensors(folder))) return model;
  log::info("The checkpoint's head differs from its embeddings, and is used despite tie_word_embeddings");
  return read_model(config.with_flag("tie_word_embeddings", false));
}

Model read_language_model(const Config& config, const std::vector<std::string>& types) {
  Config text = config.part("text_config");
  if (config.flag("tie_word_embeddings", false)) text = text.with_flag("tie_word_embeddings", true);
  const std::string type = text.text("model_type", types.front());
  if (std::ranges::count(types, type) == 0) {
    text.reject("model_type", fmt::format("the supported language models are {}", fmt::join(types, ", ")));
  }
  Model model = architecture_of_type(type).read(text);
  model.forward = [forward = std::move(model.forward)](const Scope& root) {
    if (root.recording().has_encoder) root.builder().read_features();
    return forward(root / "language_model");
  };
  return model;
}

}  // namespace tenon
