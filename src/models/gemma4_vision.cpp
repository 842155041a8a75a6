// Gemma 4 with images. An image is cut into tiles, each of which becomes one token, and the tower's rows go
// tile by tile.

#include <fmt/core.h>
#include <array>
#include <cmath>
#include "models/architectures.h"
#include "models/passes.h"
#include "models/rope_config.h"
#include "models/settings.h"
#include "models/vision.h"
#include "nn/embedding.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/rows.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

enum List : uint8_t { kColumns, kRows, kCoordinates };
constexpr int kAxes = 2;

struct Gemma4Vision {
  PatchGrid tile;
  int most_tiles = 0;
  int layers = 0;
  int width = 0;
  int positions = 0;  // along each axis
  AttentionConfig attention;
  GatedMlpConfig mlp;
  Rope rope;
  float norm_epsilon = 0;
  bool clamps = false;  // the inputs and outputs of each product
  bool standardizes = false;
  int text_width = 0;

  EncoderRows rows(int tiles) const { return {tiles * tile.patches(), tiles * tile.patches(), tiles}; }
};

// Each half of a head is rotated by itself. With its middle quarters swapped, that is the usual rotation.
std::vector<Range> swapped_quarters(Range heads, int head_size) {
  std::vector<Range> quarters;
  for (int head = heads.begin; head < heads.end; ++head) {
    for (const int quarter : {0, 2, 1, 3})
      quarters.push_back((Range{0, 1} + (4 * head + quarter)) * (head_size / 4));
  }
  return quarters;
}

// Some channels of one of a layer's products.
struct Product {
  Scope scope;
  std::vector<LinearSlice> slices;

  Product(const Scope& own, int outputs, const std::vector<Range>& channels) : scope(own) {
    for (const Range run : channels) slices.push_back({own / "linear", outputs, run});
  }
  Tensor clamped(Tensor x, Activation activation = Activation::kIdentity) const {
    x = local_linear(slices, clamp(x, scope / "input_min", scope / "input_max"), {});
    return clamp(x, scope / "output_min", scope / "output_max", activation);
  }
};

Tensor whole_product(const Scope& scope, const Gemma4Vision& config, Tensor x) {
  const Product product(scope, config.width, {own_channels(scope, config.width)});
  return gather(scope, config.clamps ? product.clamped(x) : local_linear(product.slices, x, {}),
                config.width);
}

Tensor prepared_heads(const Scope& scope, const Gemma4Vision& config, const OwnHeads& heads, Tensor x,
                      Tensor angles) {
  const int size = config.attention.head_size;
  const int kv_width = config.attention.kv_heads * size;
  const std::array products{Product(scope / "q_proj", config.attention.query_heads * size,
                                    swapped_quarters(heads.query_heads(), size)),
                            Product(scope / "k_proj", kv_width, swapped_quarters(heads.kv_heads(), size)),
                            Product(scope / "v_proj", kv_width, {heads.kv_heads() * size})};
  std::vector<Tensor> parts;
  std::vector<LinearSlice> slices;
  for (const Product& product : products) {
    if (config.clamps) parts.push_back(product.clamped(x));
    slices.insert(slices.end(), product.slices.begin(), product.slices.end());
  }
  const Tensor qkv = config.clamps ? join_columns(scope, parts) : local_linear(slices, x, {});

  const auto gain_of = [&](const char* norm) {
    Weight gain{.kind = Weight::Kind::kVector};
    for (const Range quarter : swapped_quarters({0, 1}, size))
      gain.slices.push_back({{(scope / norm / "weight").name(), {size}}, quarter});
    return scope.builder().weight(std::move(gain));
  };
  op::CacheWrite write = heads.preparation(qkv, true, true, angles);
  write.query_gain = gain_of("q_norm");
  write.key_gain = gain_of("k_norm");
  scope.builder().record(write);
  return qkv;
}

Tensor attention(const Scope& scope, const Gemma4Vision& config, Tensor x, Tensor angles) {
  const OwnHeads heads(scope, config.attention, CacheKind::kEncoder);
  const Tensor qkv =
      heads.kv_heads().empty() ? Tensor{.rows = x.rows} : prepared_heads(scope, config, heads, x, angles);
  return whole_product(scope / "o_proj", config, heads.attend(qkv));
}

Tensor mlp(const Scope& scope, const Gemma4Vision& config, Tensor x) {
  const int width = config.mlp.width;
  const Product gate(scope / "gate_proj", width, {own_channels(scope, width)});
  const Product up(scope / "up_proj", width, {own_channels(scope, width)});
  Tensor part;
  if (config.clamps) {
    part = gate.clamped(x, config.mlp.activation);
    part = multiply(scope, part, up.clamped(x));
  } else {
    part = local_linear({gate.slices.front(), up.slices.front()}, x, {},
                        {.activation = config.mlp.activation, .gated = true});
  }
  return whole_product(scope / "down_proj", config, gather(scope, part, width));
}

Tensor encode(const Scope& root, const Gemma4Vision& config) {
  const Scope tower = root / "vision_tower";
  const Scope embedder = tower / "patch_embedder";
  const Table positions{
      embedder,
      kAxes * config.positions,
      config.width,
      {{(embedder / "position_embedding_table").name(), {kAxes, config.positions, config.width}}}};
  const Tensor angles = listed_rope_angles(tower, config.rope, kCoordinates, kAxes);

  Tensor x = encoder_inputs(root, config.tile.patch_values(), Rows::kHidden);
  x = linear(embedder / "input_proj", x, config.width, {},
             {.residual = look_up(positions, kColumns, x.rows)});
  x = add(root, x, look_up(positions, kRows, x.rows));
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = tower / "encoder" / "layers" / index;
    const auto norm = [&](const char* name, Tensor y) {
      return Normalized{layer, y, replicated_vector(layer / name / "weight", y.width), config.norm_epsilon};
    };
    x = x + norm("post_attention_layernorm",
                 attention(layer / "self_attn", config, norm("input_layernorm", x).value(), angles));
    x = x + norm("post_feedforward_layernorm",
                 mlp(layer / "mlp", config, norm("pre_feedforward_layernorm", x).value()));
  }

  const int group = config.tile.patches();
  const WeightId bias = config.standardizes ? replicated_vector(tower / "std_bias", x.width) : kNone;
  const WeightId gain = config.standardizes ? replicated_vector(tower / "std_scale", x.width) : kNone;
  x = pool_rows(root, x, group, std::sqrt(static_cast<float>(x.width)) / static_cast<float>(group), bias,
                gain);
  x = Normalized{root, x, constant_vector(root, x.width, 1), config.norm_epsilon}.value();
  return linear(root / "embed_vision" / "embedding_projection", x, config.text_width, {});
}

// A patch's values go pixel by pixel, from -1 to 1.
Step arrange(const Gemma4Vision& config, Piece piece, std::span<const float> values) {
  const PatchGrid& grid = config.tile;
  Step pass = unmasked_pass(config.rows(piece.length), grid.patch_values());
  const int pixels = grid.patch_size * grid.patch_size;
  std::vector<float> planes;
  for (int tile = 0; tile < piece.length; ++tile) {
    planes.clear();
    append_patches(grid, values.subspan(grid.tile_values() * tile), false, planes);
    for (int patch = 0; patch < grid.patches(); ++patch) {
      for (int i = 0; i < 3 * pixels; ++i)
        pass.inputs.push_back(2 * (planes[(3 * patch + i % 3) * pixels + i / 3] - 0.5F));
      const int column = tile % piece.variant * grid.side() + patch % grid.side();
      const int row = tile / piece.variant * grid.side() + patch / grid.side();
      pass.lists[kColumns].push_back(column);
      pass.lists[kRows].push_back(config.positions + row);
      pass.lists[kCoordinates].insert(pass.lists[kCoordinates].end(), {column, row});
    }
  }
  return pass;
}

Gemma4Vision read_vision(const Config& whole) {
  const Config config = whole.part("vision_config");
  const int patch_size = read_bounded(config, "patch_size", 16, 64);
  Gemma4Vision vision{.tile = {patch_size * read_bounded(config, "pooling_kernel_size", 3, 8), patch_size},
                      .most_tiles = read_bounded(whole, "vision_soft_tokens_per_image", 280, 1120),
                      .layers = read_layer_count(config, "num_hidden_layers", 16),
                      .width = read_bounded(config, "hidden_size", 768, 1 << 15),
                      .positions = read_bounded(config, "position_embedding_size", 10240, 1 << 20),
                      .mlp = {config.count("intermediate_size", 3072),
                              read_activation(config, "hidden_activation", "gelu_pytorch_tanh")},
                      .norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
                      .clamps = config.flag("use_clipped_linears", false),
                      .standardizes = config.flag("standardize", false),
                      .text_width = whole.part("text_config").count("hidden_size", 2304)};
  if (const int longest = vision.most_tiles * vision.tile.side(); vision.positions < longest) {
    config.reject("position_embedding_size", fmt::format("an image may be {} patches long", longest));
  }
  AttentionConfig& heads = vision.attention = read_heads(config, vision.width, 12, 64, 12);
  if (heads.head_size % 4 != 0) config.reject("head_dim", "it must be a multiple of 4");
  heads.scale = 1;
  heads.head_norm_epsilon = vision.norm_epsilon;
  heads.norms_values = true;
  const std::vector<float> frequencies =
      plain_frequencies(config.part("rope_parameters").positive("rope_theta", 100), heads.head_size / kAxes);
  for (int axis = 0; axis < kAxes; ++axis)
    vision.rope.frequencies.insert(vision.rope.frequencies.end(), frequencies.begin(), frequencies.end());
  return vision;
}

}  // namespace

Model read_gemma4(const Config& config) {
  Model model = read_language_model(config, {"gemma4_text"});
  model.aliases = {{"language_model.model.", "model.language_model."},
                   {"vision_tower.", "model.vision_tower."},
                   {"embed_vision.", "model.embed_vision."}};
  model.unused.insert(model.unused.end(), {"audio_tower.", "embed_audio."});
  if (!config.has("vision_config")) return model;

  const Gemma4Vision vision = read_vision(config);
  model.encoder = {.spec = {.family = MediaFamily::kGemma4,
                            .placeholder = read_image_token(config, 258880, model.vocab_size),
                            .image_start = read_special_token(config, "boi_token", 255999, model.vocab_size),
                            .image_end = read_special_token(config, "eoi_token", 258882, model.vocab_size),
                            .tile_size = vision.tile.tile_size,
                            .max_tiles = vision.most_tiles,
                            .token_per_tile = true},
                   .rows = vision.rows(vision.most_tiles),
                   .input_width = vision.tile.patch_values(),
                   .feature_width = vision.text_width,
                   .forward = [vision](const Scope& root) { return encode(root, vision); },
                   .arrange = [vision](Piece piece, auto values) { return arrange(vision, piece, values); },
                   .is_seen_whole = config.part("text_config").has("use_bidirectional_attention")};
  return model;
}

}  // namespace tenon
