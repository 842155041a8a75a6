// Idefics3, which is SmolVLM's architecture: SigLIP's vision transformer, a projector of squares of patches,
// and a language model.

#include <fmt/core.h>

#include "models/architectures.h"
#include "models/passes.h"
#include "models/vision.h"
#include "nn/rows.h"

namespace tenon {
namespace {

enum List : uint8_t { kPositions, kSquares };

struct Idefics3Config {
  VisionConfig vision;
  int square = 0;  // the side of the patches that become one token
  int text_width = 0;

  EncoderRows rows() const {
    const int patches = vision.grid.patches();
    return {patches, patches, patches / (square * square)};
  }
};

Tensor encode(const Scope& root, const Idefics3Config& config) {
  Tensor x = siglip_tower(root / "model" / "vision_model", config.vision, kPositions);
  x = stack_rows(root, x, kSquares, config.square * config.square, Rows::kFeatures);
  return linear(root / "model" / "connector" / "modality_projection" / "proj", x, config.text_width, {});
}

Step arrange(const Idefics3Config& config, std::span<const float> values) {
  const PatchGrid& grid = config.vision.grid;
  Step pass = unmasked_pass(config.rows(), grid.patch_values());
  append_patches(grid, values, false, pass.inputs);
  pass.lists[kPositions] = list_of({0, grid.patches()});
  pass.lists[kSquares] = patches_by_square(grid.side(), config.square);
  return pass;
}

}  // namespace

Model read_idefics3(const Config& config) {
  const VisionDefaults defaults{
      .grid = {224, 32}, .width = 1152, .heads = 16, .activation = "gelu_pytorch_tanh", .norm_epsilon = 1e-6};
  const Idefics3Config idefics{.vision = read_vision_config(config.part("vision_config"), defaults),
                               .square = config.count("scale_factor", 2),
                               .text_width = config.part("text_config").count("hidden_size", 4096)};
  const PatchGrid& grid = idefics.vision.grid;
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
                   .arrange = [idefics](Piece /*piece*/, auto values) { return arrange(idefics, values); }};
  model.aliases = {{"language_model.model.", "model.text_model."}};
  return model;
}

}  // namespace tenon
