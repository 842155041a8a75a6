#include "models/mllama_vision.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/passes.h"
#include "models/settings.h"
#include "models/vision.h"
#include "nn/embedding.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

enum List : uint8_t { kTileOfPatch, kClass, kPositions, kTilePositions, kPadded, kTileOfHidden, kUnpadded };

constexpr int kMaxTiles = 16;
constexpr size_t kMaxAspectRatios = 256;
// Each tile's positions are padded to a multiple of this, and the padding takes part in attention.
constexpr int kPaddedTo = 8;
// These two norms do not follow the configuration.
constexpr float kOuterNormEpsilon = 1e-5F;

struct TowerConfig {
  VisionConfig vision;
  int global_layers = 0;
  std::vector<int> snapshots;  // the layers whose inputs join the last one's output, as in Meta's code
  int tiles = 0;
  int aspect_ids = 0;  // 0 is no image
  int text_width = 0;

  int positions() const { return 1 + vision.grid.patches(); }
  int padding() const { return round_up(positions(), kPaddedTo) - positions(); }
  EncoderRows rows() const {
    return {tiles * positions(), tiles * (positions() + padding()), tiles * positions()};
  }
};

// A table that is stored with one long row for each aspect ratio, read as `rows` short ones.
Table by_aspect_ratio(const Scope& scope, const TowerConfig& config, int rows) {
  const int width = config.vision.layer.width;
  return {scope,
          config.aspect_ids * rows,
          width,
          {{(scope / "weight").name(), {config.aspect_ids, int64_t{rows} * width}}}};
}

Tensor add_tile_embeddings(const Scope& scope, const TowerConfig& config, ListId tiles, Tensor x) {
  const Table table = by_aspect_ratio(scope / "embedding", config, config.tiles);
  return add_gated(x, scope / "gate", look_up(table, tiles, x.rows));
}

Tensor embed_patches(const Scope& tower, const TowerConfig& config) {
  const PatchGrid& grid = config.vision.grid;
  const int width = config.vision.layer.width;
  const Scope gated = tower / "gated_positional_embedding";
  const Table class_token{tower, 1, width, {{(tower / "class_embedding").name(), {width}}}};
  const Table positions{
      gated, config.positions(), width, {{(gated / "embedding").name(), {config.positions(), width}}}};
  const Table tile_positions = by_aspect_ratio(gated / "tile_embedding", config, config.rows().inputs);

  Tensor x = encoder_inputs(tower, grid.patch_values());
  x = convolution(tower / "patch_embedding", x, width, grid.window(), {},
                  {.residual = look_up(class_token, kClass, x.rows)});
  x = add_tile_embeddings(tower / "pre_tile_positional_embedding", config, kTileOfPatch, x);
  x = add_against_gate(x, gated / "gate", look_up(positions, kPositions, x.rows));
  x = add_gated(x, gated / "gate", look_up(tile_positions, kTilePositions, x.rows));
  return layer_norm(tower / "layernorm_pre", x, kOuterNormEpsilon);
}

Tensor encode(const Scope& root, const TowerConfig& config) {
  const Scope tower = root / "vision_model";
  Tensor x = pick_rows(tower, embed_patches(tower, config), kPadded, Rows::kHidden);
  std::vector<Tensor> inputs;
  for (int index = 0; index < config.vision.layers; ++index) {
    x = encoder_layer(tower / "transformer" / "layers" / index, config.vision.layer, inputs.emplace_back(x));
  }
  x = layer_norm(tower / "layernorm_post", x, kOuterNormEpsilon);
  x = add_tile_embeddings(tower / "post_tile_positional_embedding", config, kTileOfHidden, x);
  EncoderLayerConfig global = config.vision.layer;
  global.gated = true;
  x = encoder_layers(tower / "global_transformer" / "layers", config.global_layers, global, x);

  std::vector<Tensor> snapshots(config.snapshots.size());
  std::ranges::transform(config.snapshots, snapshots.begin(), [&](int index) { return inputs[index]; });
  x = join_interleaved(root, x, snapshots, kUnpadded, Rows::kFeatures);
  return linear(root / "multi_modal_projector", x, config.text_width, {.bias = true});
}

// A score is masked only where query and key are both padding, be it an unused tile or the end of a tile.
// With all of the padding moved to the end, that is two masks.
Step arrange(const TowerConfig& config, Piece piece, std::span<const float> values) {
  const PatchGrid& grid = config.vision.grid;
  const EncoderRows rows = config.rows();
  const int real = piece.length * config.positions();
  Step pass{.encoder_rows = rows};
  pass.add_mask({0, real}, std::array{VisiblePage{0, rows.hidden}});
  pass.add_mask({real, rows.hidden}, std::array{VisiblePage{0, real}});

  auto& lists = pass.lists;
  pass.inputs.reserve(static_cast<size_t>(rows.inputs) * grid.patch_values());
  for (int tile = 0; tile < config.tiles; ++tile) {
    append_patches(grid, values.subspan(tile * grid.tile_values()), true, pass.inputs);
    const int entry = piece.variant * config.tiles + tile;
    for (int position = 0; position < config.positions(); ++position) {
      lists[kClass].push_back(position == 0 ? 0 : kNone);
      lists[kTileOfPatch].push_back(position == 0 ? kNone : entry);
      lists[kPositions].push_back(position);
      lists[kTilePositions].push_back(entry * config.positions() + position);
      lists[kTileOfHidden].push_back(entry);
    }
  }
  for (int row = 0; row < rows.hidden - rows.inputs; ++row) {
    lists[kTileOfHidden].push_back(piece.variant * config.tiles + row / config.padding());
  }
  lists[kPadded] = lists[kUnpadded] = list_of({0, rows.inputs});
  lists[kPadded].resize(rows.hidden, kNone);
  return pass;
}

std::vector<std::pair<int, int>> read_aspect_ratios(const Config& vision, int tiles) {
  const std::string key = "supported_aspect_ratios";
  std::vector<std::pair<int, int>> ratios{{1, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 2}, {3, 1}, {4, 1}};
  if (vision.has(key)) ratios = vision.pairs(key, tiles);
  const auto fits = [&](std::pair<int, int> ratio) { return ratio.first * ratio.second <= tiles; };
  if (ratios.size() > kMaxAspectRatios || !std::ranges::all_of(ratios, fits)) {
    vision.reject(key,
                  fmt::format("it must list at most {} grids of at most {} tiles", kMaxAspectRatios, tiles));
  }
  return ratios;
}

std::vector<int> read_snapshots(const Config& vision, const VisionConfig& tower) {
  const std::string key = "intermediate_layers_indices";
  std::vector<int> snapshots{3, 7, 15, 23, 30};
  if (vision.has(key) || tower.layers <= snapshots.back()) snapshots = vision.indices(key, tower.layers);
  const int64_t width = (1 + std::ssize(snapshots)) * tower.layer.width;
  if (vision.count("vision_output_dim", 7680) != width) {
    vision.reject("vision_output_dim", fmt::format("the last layer and those of {} give {}", key, width));
  }
  return snapshots;
}

}  // namespace

Encoder read_mllama_encoder(const Config& config, int text_width) {
  const Config vision = config.part("vision_config");
  VisionDefaults defaults{{448, 14}, 32, 1280, 16, 5120, "gelu"};
  defaults.heads_key = vision.has("num_attention_heads") ? "num_attention_heads" : "attention_heads";
  defaults.epsilon_key = "norm_eps";
  TowerConfig tower{.vision = read_vision_config(vision, defaults),
                    .global_layers = read_layer_count(vision, "num_global_layers", 8),
                    .tiles = read_bounded(vision, "max_num_tiles", 4, kMaxTiles),
                    .text_width = text_width};
  tower.snapshots = read_snapshots(vision, tower.vision);
  EncoderLayerConfig& layer = tower.vision.layer;
  layer.attention_norm = "input_layernorm";
  layer.mlp_norm = "post_attention_layernorm";
  layer.attention.output = "o_proj";
  layer.attention.qkv_style.bias = layer.attention.output_style.bias = false;
  const std::vector<std::pair<int, int>> ratios = read_aspect_ratios(vision, tower.tiles);
  tower.aspect_ids = 1 + static_cast<int>(ratios.size());

  return {.spec = {.family = MediaFamily::kMllama,
                   .tile_size = tower.vision.grid.tile_size,
                   .max_tiles = tower.tiles,
                   .aspect_ratios = ratios,
                   .image_tokens = 1},
          .rows = tower.rows(),
          .input_width = tower.vision.grid.patch_values(),
          .feature_width = text_width,
          .cross_attended = true,
          .forward = [tower](const Scope& root) { return encode(root, tower); },
          .arrange = [tower](Piece piece, auto values) { return arrange(tower, piece, values); }};
}

}  // namespace tenon
