// Gemma 3 with images: SigLIP's tower, the mean of each square of patches, and a projection.

#include <fmt/core.h>
#include <cmath>
#include "models/architectures.h"
#include "models/passes.h"
#include "models/vision.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

enum List : uint8_t { kPositions, kSquares };

struct Gemma3Vision {
  VisionConfig tower;
  int square = 0;  // the side of the patches that become one token
  int text_width = 0;

  EncoderRows rows() const {
    const int patches = tower.grid.patches();
    return {patches, patches, patches / (square * square)};
  }
};

Tensor encode(const Scope& root, const Gemma3Vision& config) {
  const Scope projector = root / "multi_modal_projector";
  const int group = config.square * config.square;
  Tensor x = siglip_tower(root / "vision_tower" / "vision_model", config.tower, kPositions);
  x = pool_rows(root, pick_rows(root, x, kSquares, x.rows), group, 1 / static_cast<float>(group));
  x = Normalized{root, x, replicated_vector(projector / "mm_soft_emb_norm" / "weight", x.width, 1),
                 config.tower.layer.norm_epsilon}
          .value();
  return linear(projector / "projection", x, config.text_width, {.transposed = true});
}

Step arrange(const Gemma3Vision& config, std::span<const float> values) {
  const PatchGrid& grid = config.tower.grid;
  Step pass = unmasked_pass(config.rows(), grid.patch_values());
  append_patches(grid, values, false, pass.inputs);
  pass.lists[kPositions] = list_of({0, grid.patches()});
  pass.lists[kSquares] = patches_by_square(grid.side(), config.square);
  return pass;
}

}  // namespace

Model read_gemma3(const Config& config) {
  const VisionDefaults defaults{
      .grid = {224, 16}, .width = 768, .heads = 12, .activation = "gelu_pytorch_tanh", .norm_epsilon = 1e-6};
  Gemma3Vision vision{.tower = read_vision_config(config.part("vision_config"), defaults),
                      .text_width = config.part("text_config").count("hidden_size", 2304)};
  const PatchGrid& grid = vision.tower.grid;
  const int tokens = config.count("mm_tokens_per_image", 256);
  vision.square = grid.side() / static_cast<int>(std::sqrt(tokens));
  if (vision.square * vision.square * tokens != grid.patches()) {
    config.reject(
        "mm_tokens_per_image",
        fmt::format("it must be the square of a divisor of the {} patches along a side", grid.side()));
  }

  Model model = read_language_model(config, {"gemma3_text"});
  model.encoder = {.spec = {.family = MediaFamily::kGemma3,
                            .placeholder = read_image_token(config, 262144, model.vocab_size),
                            .image_start = read_special_token(config, "boi_token", 255999, model.vocab_size),
                            .image_end = read_special_token(config, "eoi_token", 256000, model.vocab_size),
                            .tile_size = grid.tile_size,
                            .image_tokens = tokens},
                   .rows = vision.rows(),
                   .input_width = grid.patch_values(),
                   .feature_width = vision.text_width,
                   .forward = [vision](const Scope& root) { return encode(root, vision); },
                   .arrange = [vision](Piece /*piece*/, auto values) { return arrange(vision, values); },
                   .is_seen_whole = true};
  model.aliases = tower_aliases();
  model.stacked_tensors = {{".mm_input_projection_weight", {".projection"}}};
  model.unused = {".position_ids", ".head."};
  return model;
}

}  // namespace tenon
