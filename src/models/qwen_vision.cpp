#include "models/qwen_vision.h"

#include <algorithm>
#include <cmath>
#include "models/qwen_patches.h"
#include "models/rope_config.h"
#include "models/settings.h"
#include "models/vision.h"
#include "nn/embedding.h"
#include "nn/encoder.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

constexpr float kNormEpsilon = 1e-6F;
constexpr LinearStyle kWithBias{.bias = true};
// Of an image, in Qwen's processors.
constexpr int kUsualMostTokens = 16384;

struct QwenVision {
  QwenPatches patches;
  int blocks = 0;
  int width = 0;
  AttentionConfig attention;
  GatedMlpConfig mlp;
  Rope rope;
  int text_width = 0;
  std::vector<int> deepstack_blocks;   // of Qwen3-VL
  std::vector<int> unwindowed_blocks;  // of Qwen2.5-VL
};

Tensor embed_patches(const Scope& tower, const QwenVision& config, LinearStyle style) {
  const QwenPatches& patches = config.patches;
  return convolution(tower / "patch_embed" / "proj",
                     encoder_inputs(tower, patches.patch_values(), Rows::kHidden), config.width,
                     {3, patches.frames, patches.patch_size, patches.patch_size}, style);
}

Tensor angles_of(const Scope& tower, const QwenVision& config) {
  return listed_rope_angles(tower, config.rope, QwenPatches::kCoordinates, QwenPatches::kAxes);
}

Tensor join_cells(const Scope& tower, const QwenVision& config, Tensor x) {
  return stack_rows(tower, x, QwenPatches::kCells, config.patches.cell_patches(), Rows::kFeatures);
}

Tensor project_cells(const Scope& first, const Scope& second, const QwenVision& config, Tensor cells) {
  return project(plain_mlp(first, second, cells, cells.width, Activation::kGelu, kWithBias),
                 config.text_width);
}

Tensor qwen2_5_tower(const Scope& tower, const QwenVision& config) {
  const Tensor angles = angles_of(tower, config);
  Tensor x = embed_patches(tower, config, {});
  for (int index = 0; index < config.blocks; ++index) {
    const Scope block = tower / "blocks" / index;
    AttentionConfig attention = config.attention;
    if (std::ranges::count(config.unwindowed_blocks, index) == 0)
      attention.window = config.patches.window_patches();
    x = x + encoder_attention(block / "attn", rms_norm(block / "norm1", x, kNormEpsilon), attention, angles);
    x = x + gated_mlp(block / "mlp", rms_norm(block / "norm2", x, kNormEpsilon), config.mlp);
  }
  const Scope merger = tower / "merger";
  x = join_cells(tower, config, rms_norm(merger / "ln_q", x, kNormEpsilon));
  return project_cells(merger / "mlp" / 0, merger / "mlp" / 2, config, x);
}

Tensor learned_positions(const Scope& tower, const QwenVision& config) {
  const Table table{tower / "pos_embed", config.patches.table_side * config.patches.table_side, config.width};
  const auto share_of_corner = [&](int corner) {
    return look_up(table, QwenPatches::kFirstCorner + corner, Rows::kHidden,
                   QwenPatches::kFirstShare + corner);
  };
  Tensor sum = share_of_corner(0);
  for (int corner = 1; corner < QwenPatches::kCorners; ++corner)
    sum = add(tower, sum, share_of_corner(corner));
  return sum;
}

// A token's features are its input, and then what deepstack adds after each of the decoder's first layers.
Tensor qwen3_tower(const Scope& tower, const QwenVision& config) {
  const auto project_with = [&](const Scope& merger, Tensor cells) {
    return project_cells(merger / "linear_fc1", merger / "linear_fc2", config, cells);
  };
  const Tensor angles = angles_of(tower, config);
  Tensor x = embed_patches(tower, config, kWithBias);
  x = add(tower, x, learned_positions(tower, config));
  std::vector<Tensor> features(1);
  for (int index = 0; index < config.blocks; ++index) {
    const Scope block = tower / "blocks" / index;
    x = x + encoder_attention(block / "attn", layer_norm(block / "norm1", x, kNormEpsilon), config.attention,
                              angles);
    x = x + plain_mlp(block / "mlp" / "linear_fc1", block / "mlp" / "linear_fc2",
                      layer_norm(block / "norm2", x, kNormEpsilon), config.mlp.width, config.mlp.activation,
                      kWithBias);
    const auto tap = std::ranges::find(config.deepstack_blocks, index);
    if (tap == config.deepstack_blocks.end()) continue;
    const Scope merger =
        tower / "deepstack_merger_list" / static_cast<int>(tap - config.deepstack_blocks.begin());
    features.push_back(
        project_with(merger, layer_norm(merger / "norm", join_cells(tower, config, x), kNormEpsilon)));
  }
  const Scope merger = tower / "merger";
  features.front() =
      project_with(merger, join_cells(tower, config, layer_norm(merger / "norm", x, kNormEpsilon)));
  return features.size() == 1 ? features.front() : join_columns(tower, features);
}

// What transformers assumes for keys that a configuration leaves out.
struct TowerDefaults {
  int patch_size = 0;
  int blocks = 0;
  int width = 0;
  int mlp_width = 0;
  std::string activation;
};

constexpr int kQwen3Blocks = 27;

QwenVision read_tower(const Config& config, const TowerDefaults& defaults, int text_width) {
  QwenVision vision{.patches = {read_bounded(config, "patch_size", defaults.patch_size, 32),
                                read_bounded(config, "spatial_merge_size", 2, 4),
                                read_bounded(config, "temporal_patch_size", 2, 4)},
                    .blocks = read_layer_count(config, "depth", defaults.blocks),
                    .width = read_bounded(config, "hidden_size", defaults.width, 1 << 13),
                    .mlp = {config.count("intermediate_size", defaults.mlp_width),
                            read_activation(config, "hidden_act", defaults.activation), kWithBias},
                    .text_width = text_width};
  if (config.count("in_channels", 3) != 3) config.reject("in_channels", "images have 3 colours");
  if (config.count("out_hidden_size", 3584) != text_width) {
    config.reject("out_hidden_size", fmt::format("the language model is {} wide", text_width));
  }
  AttentionConfig& heads = vision.attention = read_equal_heads(config, "num_heads", 16, vision.width);
  if (heads.head_size % 4 != 0) config.reject("num_heads", "the size of a head must be a multiple of 4");
  heads.fused_qkv = "qkv";
  heads.output = "proj";
  heads.qkv_style = heads.output_style = kWithBias;

  const std::vector<float> frequencies = plain_frequencies(
      config.part("rope_parameters").positive("rope_theta", 10000), heads.head_size / QwenPatches::kAxes);
  for (int axis = 0; axis < QwenPatches::kAxes; ++axis)
    vision.rope.frequencies.insert(vision.rope.frequencies.end(), frequencies.begin(), frequencies.end());
  return vision;
}

void add_tower(const Config& config, MediaFamily family, const QwenVision& vision, QwenVisionTokens tokens,
               Model& model) {
  const QwenPatches& patches = vision.patches;
  const auto token = [&](const char* name, TokenId fallback) {
    return read_special_token(config, name, fallback, model.vocab_size);
  };
  const auto tower = family == MediaFamily::kQwen25Vl ? qwen2_5_tower : qwen3_tower;
  model.encoder = {.spec = {.family = family,
                            .placeholder = token("image_token", tokens.image),
                            .image_start = token("vision_start_token", tokens.image_start),
                            .image_end = token("vision_end_token", tokens.image_start + 1),
                            .video_placeholder = token("video_token", tokens.image + 1),
                            .tile_size = patches.patch_size * patches.merge,
                            .max_tiles = kUsualMostTokens,
                            .token_per_tile = true,
                            .video_frames = patches.frames},
                   .rows = patches.rows(kUsualMostTokens),
                   .input_width = patches.patch_values(),
                   .feature_width = vision.text_width * static_cast<int>(1 + vision.deepstack_blocks.size()),
                   .forward = [=](const Scope& root) { return tower(root / "visual", vision); },
                   .arrange = [patches](Piece piece, auto values) { return patches.arrange(piece, values); }};
  model.aliases.push_back({"visual.", "model.visual."});
  model.forward = [forward = std::move(model.forward)](const Scope& root) {
    if (root.recording().has_encoder) root.builder().read_features();
    return forward(root);
  };
}

}  // namespace

std::vector<int> read_deepstack_blocks(const Config& config) {
  const Config vision = config.part("vision_config");
  const std::string key = "deepstack_visual_indexes";
  const int count = read_layer_count(vision, "depth", kQwen3Blocks);
  const std::vector<int> blocks = vision.has(key) ? vision.indices(key, count) : std::vector{8, 16, 24};
  if (std::ranges::adjacent_find(blocks, std::greater_equal()) != blocks.end() ||
      (!blocks.empty() && blocks.back() >= count)) {
    vision.reject(key, "it must name some of the tower's blocks, in ascending order");
  }
  return blocks;
}

void add_qwen2_5_tower(const Config& config, int width, Model& model) {
  const Config own = config.part("vision_config");
  QwenVision vision = read_tower(own, {14, 32, 3584, 3420, "silu"}, width);
  QwenPatches& patches = vision.patches;
  patches.window_side = read_bounded(own, "window_size", 112, 1 << 12) / (patches.merge * patches.patch_size);
  if (patches.window_side == 0) own.reject("window_size", "a window must hold the patches of a token");
  const std::string key = "fullatt_block_indexes";
  vision.unwindowed_blocks = own.has(key) ? own.indices(key, 1 << 24) : std::vector{7, 15, 23, 31};
  add_tower(config, MediaFamily::kQwen25Vl, vision, {}, model);
  model.encoder->spec.tokens_per_second = static_cast<float>(own.positive("tokens_per_second", 4));
}

void add_qwen3_tower(const Config& config, int width, std::vector<int> deepstack_blocks,
                     QwenVisionTokens tokens, Model& model) {
  const Config own = config.part("vision_config");
  QwenVision vision = read_tower(own, {16, kQwen3Blocks, 1152, 4304, "gelu_pytorch_tanh"}, width);
  const int positions = own.count("num_position_embeddings", 2304);
  const int side = vision.patches.table_side = static_cast<int>(std::sqrt(positions));
  if (side * side != positions) own.reject("num_position_embeddings", "it must be a square");
  vision.deepstack_blocks = std::move(deepstack_blocks);
  add_tower(config, MediaFamily::kQwen3Vl, vision, tokens, model);
}

}  // namespace tenon
