// Whisper: a decoder whose every layer also attends to 30 s of encoded sound.

#include <fmt/format.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "models/architectures.h"
#include "models/settings.h"
#include "models/whisper_encoder.h"
#include "nn/embedding.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {
namespace {

constexpr float kNormEpsilon = 1e-5F;
constexpr int kWidestFilter = 63;

using LayerAndHead = std::pair<int, int>;

struct WhisperConfig {
  int vocab_size = 0;
  int positions = 0;
  int layers = 0;
  int width = 0;
  AttentionConfig attention;
  int mlp_width = 0;
  Activation activation = Activation::kGelu;
  bool tied_embeddings = true;
  std::vector<LayerAndHead> alignment_heads;
};

// None if the list does not suit the model, as when a distilled one has kept its teacher's. That stops only
// the timing of words.
std::vector<LayerAndHead> read_alignment_heads(const Config& config, int layers, int heads) {
  const Config generation = config.part("generation_config");
  std::vector<LayerAndHead> found;
  if (!generation.has("alignment_heads") || generation.json()["alignment_heads"].empty()) {
    for (int index = layers / 2 * heads; index < layers * heads; ++index)
      found.emplace_back(index / heads, index % heads);
    return found;
  }
  const auto is_below = [](const Json& index, int end) { return index.is_number_unsigned() && index < end; };
  for (const Json& pair : generation.json()["alignment_heads"]) {
    const bool exists =
        pair.is_array() && pair.size() == 2 && is_below(pair[0], layers) && is_below(pair[1], heads);
    if (!exists || std::ssize(found) == int64_t{layers} * heads) return {};
    found.push_back(pair.get<LayerAndHead>());
  }
  return found;
}

Alignment read_alignment(const Config& config, const WhisperConfig& whisper, int keys) {
  const int filter_width = config.count("median_filter_width", 7, 0);
  if (filter_width % 2 == 0 || filter_width > kWidestFilter) {
    return {.obstacle = fmt::format("median_filter_width in config.json is not an odd number up to {}",
                                    kWidestFilter)};
  }
  if (whisper.alignment_heads.empty()) {
    return {.obstacle = fmt::format("alignment_heads in generation_config.json is not a list of [layer, "
                                    "head] within this model's {} layers of {} heads",
                                    whisper.layers, whisper.attention.query_heads)};
  }
  return {static_cast<int>(whisper.alignment_heads.size()), whisper.attention.head_size, keys, filter_width};
}

// Every request has sound, so the rows with media are all of the step's.
Tensor decoder_layer(const Scope& layer, const WhisperConfig& config, int index, Tensor x) {
  std::vector<int> probed(config.alignment_heads.size());
  std::ranges::transform(config.alignment_heads, probed.begin(),
                         [&](LayerAndHead head) { return head.first == index ? head.second : kNone; });

  Tensor h = layer_norm(layer / "self_attn_layer_norm", x, kNormEpsilon);
  x = x + self_attention(layer / "self_attn", h, config.attention);
  h = layer_norm(layer / "encoder_attn_layer_norm", x, kNormEpsilon);
  x = x + cross_attention(layer / "encoder_attn", h, config.attention, config.width, probed);
  h = layer_norm(layer / "final_layer_norm", x, kNormEpsilon);
  return x + plain_mlp(layer / "fc1", layer / "fc2", h, config.mlp_width, config.activation, {.bias = true});
}

Tensor forward(const Scope& root, const WhisperConfig& config) {
  const Scope decoder = root / "model" / "decoder";
  const Table tokens{decoder / "embed_tokens", config.vocab_size, config.width};
  const Table positions{decoder / "embed_positions", config.positions, config.width};
  const Table head{root / "proj_out", config.vocab_size, config.width};
  Tensor x = add_position_embeddings(positions, embed_tokens(tokens));
  x = through_layers(decoder / "layers", config.layers, x, [&](const Scope& layer, int index, Tensor input) {
    return decoder_layer(layer, config, index, input);
  });
  x = layer_norm(decoder / "layer_norm", logit_rows(root, x), kNormEpsilon);
  return logits(config.tied_embeddings ? tokens : head, x);
}

}  // namespace

Model read_whisper(const Config& config) {
  const WhisperEncoderConfig audio = read_whisper_encoder(config);
  const int width = audio.layer.width;
  WhisperConfig whisper{.vocab_size = config.count("vocab_size", 51865),
                        .positions = config.count("max_target_positions", 448),
                        .layers = read_layer_count(config, "decoder_layers", 4),
                        .width = width,
                        .attention = read_whisper_attention(config, "decoder_attention_heads", width),
                        .mlp_width = config.count("decoder_ffn_dim", 1536),
                        .activation = audio.layer.activation,
                        .tied_embeddings = config.flag("tie_word_embeddings", true)};
  whisper.alignment_heads = read_alignment_heads(config, whisper.layers, whisper.attention.query_heads);

  Model model{whisper.vocab_size, whisper.positions,
              [whisper](const Scope& root) { return forward(root, whisper); }, std::nullopt,
              whisper.tied_embeddings};
  model.task = Task::kTranscribe;
  model.encoder = {
      .spec = {.family = MediaFamily::kWhisper, .mel_bins = audio.mel_bins, .max_frames = audio.max_frames()},
      .rows = {audio.max_frames(), audio.positions, audio.positions},
      .input_width = audio.input_width(),
      .feature_width = width,
      .cross_attended = true,
      .forward = [audio](const Scope& root) { return whisper_encoder(root / "model" / "encoder", audio); },
      .arrange = [audio](Piece piece, auto mel) { return arrange_frames(audio, piece.length, mel); }};
  model.unused = {"proj_out.weight"};
  model.alignment = read_alignment(config, whisper, audio.positions);
  return model;
}

}  // namespace tenon
