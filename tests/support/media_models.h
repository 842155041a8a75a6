#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "media/spec.h"
#include "support/dice.h"

namespace tenon::testing {

constexpr std::array kFamilies{MediaFamily::kLlava, MediaFamily::kMllama, MediaFamily::kIdefics3,
                               MediaFamily::kUltravox, MediaFamily::kWhisper};

// The config.json of a tiny model of awkward sizes, whose pieces may span several attention segments unless
// they are to be `small`.
inline std::string media_config(MediaFamily family, Dice& dice, bool small = false, int least_head_size = 0) {
  const int heads = dice.between(1, 3);
  const int width = heads * std::max(least_head_size, dice.one_of({3, 8, 20}));
  const std::string text = R"("text_config": {"hidden_size": 36, "vocab_size": 90, "intermediate_size": 50,
      "num_hidden_layers": 3, "num_attention_heads": 6, "num_key_value_heads": 3, "max_position_embeddings": 512,
      "cross_attention_layers": [0, 2]}, "image_token_index": 7)";
  const int side = small ? 4 : family == MediaFamily::kMllama ? dice.one_of({2, 6}) : dice.one_of({4, 12});
  const std::string vision = fmt::format(
      R"("vision_config": {{"hidden_size": {}, "num_attention_heads": {}, "intermediate_size": 23,
      "num_hidden_layers": 2, "patch_size": 2, "image_size": {}, "num_global_layers": 1,
      "intermediate_layers_indices": [1, 0], "vision_output_dim": {}}})",
      width, heads, 2 * side, 3 * width);
  const std::string audio = fmt::format(
      R"("d_model": {0}, "encoder_attention_heads": {1}, "decoder_attention_heads": {1}, "encoder_layers": 2,
      "decoder_layers": 2, "encoder_ffn_dim": 23, "decoder_ffn_dim": 19, "num_mel_bins": 5, "vocab_size": 90,
      "max_source_positions": {2})",
      width, heads, small ? 30 : dice.one_of({9, 128, 150}));
  switch (family) {
    case MediaFamily::kLlava:
      return fmt::format(R"({{"model_type": "llava", {}, {}}})", text, vision);
    case MediaFamily::kMllama:
      return fmt::format(R"({{"model_type": "mllama", {}, {}}})", text, vision);
    case MediaFamily::kIdefics3:
      return fmt::format(R"({{"model_type": "idefics3", {}, {}}})", text, vision);
    case MediaFamily::kUltravox:
      return fmt::format(R"({{"model_type": "ultravox", "hidden_size": 42, {}, "audio_config": {{{}}}}})",
                         text, audio);
    default:
      break;
  }
  return fmt::format(R"({{"model_type": "whisper", {}}})", audio);
}

inline Piece random_piece(const MediaSpec& spec, Dice& dice) {
  if (spec.family == MediaFamily::kWhisper) return {spec.max_frames};
  if (spec.is_audio()) return {dice.one_of({1, spec.max_frames, dice.between(1, spec.max_frames)})};
  if (spec.token_per_tile) {
    const int columns = dice.between(1, spec.max_tiles);
    return {columns * dice.between(1, spec.max_tiles / columns), columns};
  }
  if (spec.aspect_ratios.empty()) return {};
  const int id = dice.between(1, static_cast<int>(spec.aspect_ratios.size()));
  return {spec.aspect_ratios[id - 1].first * spec.aspect_ratios[id - 1].second, id};
}

inline std::vector<float> random_values(size_t count, Dice& dice) {
  std::vector<float> values(count);
  for (float& value : values) value = dice.real(-2, 2);
  return values;
}

}  // namespace tenon::testing
