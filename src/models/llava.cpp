// LLaVA-1.5: CLIP's vision transformer, a two-layer projector, and a language model.

#include <fmt/core.h>

#include "models/architectures.h"
#include "models/passes.h"
#include "models/settings.h"
#include "models/vision.h"
#include "nn/embedding.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

enum List : uint8_t { kPositions, kClass, kKept };

struct LlavaConfig {
  VisionConfig vision;  // without the layers past the one whose output is used
  bool keeps_class = false;
  Activation activation = Activation::kGelu;
  LinearStyle projector;
  int text_width = 0;

  int positions() const { return 1 + vision.grid.patches(); }
  EncoderRows rows() const { return {positions(), positions(), positions() - (keeps_class ? 0 : 1)}; }
};

Tensor encode(const Scope& root, const LlavaConfig& config) {
  const auto& [grid, layers, layer] = config.vision;
  const Scope tower = root / "vision_tower" / "vision_model";
  const Scope embeddings = tower / "embeddings";
  const Table positions{embeddings / "position_embedding", config.positions(), layer.width};
  const Table class_token{
      embeddings, 1, layer.width, {{(embeddings / "class_embedding").name(), {layer.width}}}};

  Tensor x = encoder_inputs(root, grid.patch_values(), Rows::kHidden);
  x = convolution(embeddings / "patch_embedding", x, layer.width, grid.window(), {},
                  {.residual = look_up(class_token, kClass, x.rows)});
  x = add(root, x, look_up(positions, kPositions, x.rows));
  x = layer_norm(tower / "pre_layrnorm", x, layer.norm_epsilon);
  x = encoder_layers(tower / "encoder" / "layers", layers, layer, x);

  const Scope projector = root / "multi_modal_projector";
  x = pick_rows(root, x, kKept, Rows::kFeatures);
  x = linear(projector / "linear_1", x, config.text_width, config.projector,
             {.activation = config.activation});
  return linear(projector / "linear_2", x, config.text_width, config.projector);
}

Step arrange(const LlavaConfig& config, std::span<const float> values) {
  Step pass = unmasked_pass(config.rows(), config.vision.grid.patch_values());
  append_patches(config.vision.grid, values, true, pass.inputs);
  pass.lists[kPositions] = list_of({0, config.positions()});
  pass.lists[kClass].assign(config.positions(), kNone);
  pass.lists[kClass].front() = 0;
  pass.lists[kKept] = list_of({config.keeps_class ? 0 : 1, config.positions()});
  return pass;
}

// The embeddings count as output 0, and a negative index counts back from the last layer's.
int read_used_layers(const Config& config, int layers) {
  const double index = config.number("vision_feature_layer", -2);
  const double used = index < 0 ? layers + 1 + index : index;
  if (used < 0 || used > layers || used != static_cast<int>(used)) {
    config.reject("vision_feature_layer", fmt::format("it must be from {} to {}", -layers - 1, layers));
  }
  return static_cast<int>(used);
}

VisionConfig read_clip(const Config& config) {
  const Config vision = config.part("vision_config");
  if (vision.text("model_type", "clip_vision_model") != "clip_vision_model") {
    vision.reject("model_type", "LLaVA's supported vision model is clip_vision_model");
  }
  if (!config.has("vision_config")) {
    return read_vision_config(vision, {{336, 14}, 24, 1024, 16, 4096, "quick_gelu"});
  }
  return read_vision_config(vision,
                            {.grid = {224, 32}, .width = 768, .heads = 12, .activation = "quick_gelu"});
}

}  // namespace

Model read_llava(const Config& config) {
  const std::string strategy = config.text("vision_feature_select_strategy", "default");
  if (strategy != "default" && strategy != "full") {
    config.reject("vision_feature_select_strategy", "it must be default or full");
  }
  LlavaConfig llava{.vision = read_clip(config),
                    .keeps_class = strategy == "full",
                    .activation = read_activation(config, "projector_hidden_act", "gelu"),
                    .projector = {.bias = config.flag("multimodal_projector_bias", true)},
                    .text_width = config.part("text_config").count("hidden_size", 4096)};
  const int all_layers = llava.vision.layers;
  llava.vision.layers = read_used_layers(config, all_layers);

  Model model = read_language_model(config);
  model.encoder = {.spec = {.family = MediaFamily::kLlava,
                            .placeholder = read_image_token(config, 32000, model.vocab_size),
                            .tile_size = llava.vision.grid.tile_size,
                            .image_tokens = llava.rows().features},
                   .rows = llava.rows(),
                   .input_width = llava.vision.grid.patch_values(),
                   .feature_width = llava.text_width,
                   .forward = [llava](const Scope& root) { return encode(root, llava); },
                   .arrange = [llava](Piece /*piece*/, auto values) { return arrange(llava, values); }};
  model.aliases = tower_aliases();
  model.unused = {".post_layernorm.", ".position_ids"};
  for (int i = llava.vision.layers; i < all_layers; ++i)
    model.unused.push_back(fmt::format("encoder.layers.{}.", i));
  return model;
}

}  // namespace tenon
