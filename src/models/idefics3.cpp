// Idefics3, which is SmolVLM's architecture: SigLIP's vision transformer, a projector of squares of patches,
// and a language model.

#include <fmt/core.h>

#include "models/architectures.h"
#include "models/vision.h"
#include "nn/rows.h"

namespace tenon {
namespace {

using enum SquaresEncoder::List;

Tensor encode(const Scope& root, const SquaresEncoder& config) {
  Tensor x = siglip_tower(root / "model" / "vision_model", config.tower, kPositions);
  x = stack_rows(root, x, kSquares, config.square * config.square, Rows::kFeatures);
  return linear(root / "model" / "connector" / "modality_projection" / "proj", x, config.text_width, {});
}

}  // namespace

Model read_idefics3(const Config& config) {
  const VisionDefaults defaults{
      .grid = {224, 32}, .width = 1152, .heads = 16, .activation = "gelu_pytorch_tanh", .norm_epsilon = 1e-6};
  const SquaresEncoder idefics{.tower = read_vision_config(config.part("vision_config"), defaults),
                               .square = config.count("scale_factor", 2),
                               .text_width = config.part("text_config").count("hidden_size", 4096)};
  const PatchGrid& grid = idefics.tower.grid;
  if (grid.side() % idefics.square != 0) {
    config.reject("scale_factor", fmt::format("it must divide the {} patches along a side", grid.side()));
  }

  Model model = read_language_model(config);
  model.encoder = {.spec = {.family = MediaFamily::kIdefics3,
                            .placeholder = read_image_token(config, 128257, model.vocab_size),
                            .tile_size = grid.tile_size,
                            .image_tokens = idefics.rows().features},
                   .rows = idefics.rows(),
                   .input_width = grid.patch_values(),
                   .feature_width = idefics.text_width,
                   .forward = [idefics](const Scope& root) { return encode(root, idefics); },
                   .arrange = [idefics](Piece /*piece*/, auto values) { return idefics.arrange(values); }};
  model.aliases = {{"language_model.model.", "model.text_model."}};
  return model;
}

}  // namespace tenon
