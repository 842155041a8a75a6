// Gemma 3 with images: SigLIP's tower, the mean of each square of patches, and a projection.

#include <fmt/core.h>
#include <cmath>
#include "models/architectures.h"
#include "models/vision.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

using enum SquaresEncoder::List;

Tensor encode(const Scope& root, const SquaresEncoder& config) {
  const Scope projector = root / "multi_modal_projector";
  const int group = config.square * config.square;
  Tensor x = siglip_tower(root / "vision_tower" / "vision_model", config.tower, kPositions);
  x = pool_rows(root, pick_rows(root, x, kSquares, x.rows), group, 1 / static_cast<float>(group));
  x = Normalized{root, x, replicated_vector(projector / "mm_soft_emb_norm" / "weight", x.width, 1),
                 config.tower.layer.norm_epsilon}
          .value();
  return linear(projector / "projection", x, config.text_width, {.transposed = true});
}

}  // namespace

Model read_gemma3(const Config& config) {
  const VisionDefaults defaults{
      .grid = {224, 16}, .width = 768, .heads = 12, .activation = "gelu_pytorch_tanh", .norm_epsilon = 1e-6};
  SquaresEncoder vision{.tower = read_vision_config(config.part("vision_config"), defaults),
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
                   .arrange = [vision](Piece /*piece*/, auto values) { return vision.arrange(values); },
                   .is_seen_whole = true};
  model.aliases = tower_aliases();
  model.stacked_tensors = {{".mm_input_projection_weight", {".projection"}}};
  model.unused = {".position_ids", ".head."};
  return model;
}

}  // namespace tenon
