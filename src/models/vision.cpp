#include "models/vision.h"

#include <fmt/core.h>

#include "models/passes.h"
#include "models/settings.h"
#include "nn/embedding.h"
#include "nn/norm.h"

namespace tenon {
namespace {

// Far above any real encoder's, and low enough that no product of sizes overflows.
constexpr int kMaxTileSize = 4096;
constexpr int kMaxPatchesPerSide = 128;
constexpr int kMaxWidth = 1 << 15;

}  // namespace

VisionConfig read_vision_config(const Config& config, const VisionDefaults& defaults) {
  if (config.count("num_channels", 3) != 3) config.reject("num_channels", "only colour images are supported");
  const PatchGrid grid{read_bounded(config, "image_size", defaults.grid.tile_size, kMaxTileSize),
                       config.count("patch_size", defaults.grid.patch_size)};
  if (grid.side() < 1 || grid.side() > kMaxPatchesPerSide) {
    config.reject("patch_size", fmt::format("from 1 to {} patches must fit along image_size, {}",
                                            kMaxPatchesPerSide, grid.tile_size));
  }
  const int width = read_bounded(config, "hidden_size", defaults.width, kMaxWidth);
  EncoderLayerConfig layer{
      .width = width,
      .attention = read_equal_heads(config, defaults.heads_key, defaults.heads, width),
      .mlp_width = config.count("intermediate_size", defaults.mlp_width),
      .activation = read_activation(config, "hidden_act", defaults.activation),
      .norm_epsilon = static_cast<float>(config.positive(defaults.epsilon_key, defaults.norm_epsilon)),
      .attention_norm = "layer_norm1",
      .mlp_norm = "layer_norm2",
      .mlp = "mlp"};
  layer.attention.output = "out_proj";
  layer.attention.qkv_style.bias = layer.attention.output_style.bias = true;
  return {grid, read_layer_count(config, "num_hidden_layers", defaults.layers), layer};
}

std::vector<Alias> tower_aliases() {
  return {{"language_model.model.", "model.language_model."},
          {"multi_modal_projector.", "model.multi_modal_projector."},
          {"vision_tower.", "model.vision_tower."},
          {"vision_tower.vision_model.", "vision_tower."},
          {"vision_tower.vision_model.", "model.vision_tower."}};
}

TokenId read_special_token(const Config& config, const std::string& name, TokenId fallback, int limit) {
  const std::string key =
      fmt::format("{}_{}", name, config.has(fmt::format("{}_index", name)) ? "index" : "id");
  const TokenId token = config.count(key, fallback, 0);
  if (token >= limit) config.reject(key, fmt::format("it must be below {}, the number of embeddings", limit));
  return token;
}

std::vector<int> patches_by_square(int side, int square) {
  std::vector<int> patches;
  for (int top = 0; top < side; top += square) {
    for (int left = 0; left < side; left += square) {
      for (int i = 0; i < square * square; ++i)
        patches.push_back((top + i / square) * side + left + i % square);
    }
  }
  return patches;
}

Step SquaresEncoder::arrange(std::span<const float> tile) const {
  const PatchGrid& grid = tower.grid;
  Step pass = unmasked_pass(rows(), grid.patch_values());
  append_patches(grid, tile, false, pass.inputs);
  pass.lists[kPositions] = list_of({0, grid.patches()});
  pass.lists[kSquares] = patches_by_square(grid.side(), square);
  return pass;
}

Tensor siglip_tower(const Scope& scope, const VisionConfig& config, ListId positions) {
  const auto& [grid, layers, layer] = config;
  const Table table{scope / "embeddings" / "position_embedding", grid.patches(), layer.width};
  Tensor x = encoder_inputs(scope, grid.patch_values(), Rows::kHidden);
  x = convolution(scope / "embeddings" / "patch_embedding", x, layer.width, grid.window(), {.bias = true},
                  {.residual = look_up(table, positions, x.rows)});
  x = encoder_layers(scope / "encoder" / "layers", layers, layer, x);
  return layer_norm(scope / "post_layernorm", x, layer.norm_epsilon);
}

void append_patches(const PatchGrid& grid, std::span<const float> tile, bool class_token,
                    std::vector<float>& inputs) {
  if (class_token) inputs.resize(inputs.size() + grid.patch_values());
  const size_t size = grid.tile_size;
  const size_t patch = grid.patch_size;
  for (int index = 0; index < grid.patches(); ++index) {
    const size_t corner = (index / grid.side() * size + index % grid.side()) * patch;
    for (size_t line = 0; line < 3 * patch; ++line) {
      const auto values = tile.subspan(corner + (line / patch * size + line % patch) * size, patch);
      inputs.insert(inputs.end(), values.begin(), values.end());
    }
  }
}

}  // namespace tenon
