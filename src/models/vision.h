#pragma once

#include <span>

#include "models/model.h"
#include "nn/encoder.h"

// What the vision transformers share.
namespace tenon {

// A square tile, cut into square patches.
struct PatchGrid {
  int tile_size = 0;
  int patch_size = 0;

  int side() const { return tile_size / patch_size; }
  int patches() const { return side() * side(); }
  int patch_values() const { return 3 * patch_size * patch_size; }
  size_t tile_values() const { return size_t{3} * tile_size * tile_size; }
  std::vector<int64_t> window() const { return {3, patch_size, patch_size}; }
};

struct VisionConfig {
  PatchGrid grid;
  int layers = 0;
  EncoderLayerConfig layer;
};

// What transformers assumes for keys that a configuration leaves out.
struct VisionDefaults {
  PatchGrid grid;
  int layers = 12;
  int width = 0;
  int heads = 0;
  int mlp_width = 3072;
  std::string activation;
  double norm_epsilon = 1e-5;
  std::string heads_key = "num_attention_heads";
  std::string epsilon_key = "layer_norm_eps";
};

// The layers are named, and have biases, as CLIP's do.
VisionConfig read_vision_config(const Config& config, const VisionDefaults& defaults);

// NAME_index or NAME_id, which must be below `limit`.
TokenId read_special_token(const Config& config, const std::string& name, TokenId fallback, int limit);
// The token that stands for an image.
inline TokenId read_image_token(const Config& config, TokenId fallback, int limit) {
  return read_special_token(config, "image_token", fallback, limit);
}

// How transformers has saved a language_model, a vision_tower and a multi_modal_projector over its versions.
std::vector<Alias> tower_aliases();

// The patches of a grid of `side`, as they come when it is read in squares of `square`.
std::vector<int> patches_by_square(int side, int square);

// A tower each of whose squares of patches becomes one token.
struct SquaresEncoder {
  enum List : uint8_t { kPositions, kSquares };

  VisionConfig tower;
  int square = 0;  // its side, in patches
  int text_width = 0;

  EncoderRows rows() const {
    const int patches = tower.grid.patches();
    return {patches, patches, patches / (square * square)};
  }
  Step arrange(std::span<const float> tile) const;
};

// SigLIP's tower at `scope`, with its last norm. `positions` lists each row's place in the grid.
Tensor siglip_tower(const Scope& scope, const VisionConfig& config, ListId positions);

// Appends a row for each of a tile's patches, after one of zeros for a class token if there is one.
void append_patches(const PatchGrid& grid, std::span<const float> tile, bool class_token,
                    std::vector<float>& inputs);

}  // namespace tenon
