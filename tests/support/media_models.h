#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "media/spec.h"
#include "support/dice.h"

namespace tenon::testing {

constexpr std::array kFamilies{MediaFamily::kLlava,    MediaFamily::kMllama,  MediaFamily::kIdefics3,
                               MediaFamily::kUltravox, MediaFamily::kWhisper, MediaFamily::kQwen25Vl,
                               MediaFamily::kQwen3Vl};
// The tokens of the largest random piece, where pieces have any size.
constexpr int kMostPieceTokens = 48;

inline std::string qwen_config(MediaFamily family, int heads, int head_size, Dice& dice) {
  return fmt::format(
      R"({{"model_type": "{}", "image_token_id": 7, "video_token_id": 8, "vision_start_token_id": 9,
      "vision_end_token_id": 10, "text_config": {{"hidden_size": 36, "vocab_size": 90, "intermediate_size": 50,
      "num_hidden_layers": 3, "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 8,
      "max_position_embeddings": 512, "rope_parameters": {{"rope_theta": 20, "mrope_section": [2, 1, 1]}}}},
      "vision_config": {{"hidden_size": {}, "num_heads": {}, "intermediate_size": 23, "depth": 2, "patch_size": 2,
      "out_hidden_size": 36, "num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1],
      "fullatt_block_indexes": [1], "window_size": {}}}}})",
      family == MediaFamily::kQwen25Vl ? "qwen2_5_vl" : "qwen3_vl", heads * head_size, heads,
      4 * dice.between(1, 4));
}

// The config.json of a tiny model of awkward sizes, whose pieces may span several attention segments unless
// they are to be `small`.
inline std::string media_config(MediaFamily family, Dice& dice, bool small = false, int least_head_size = 0) {
  const int heads = dice.between(1, 3);
  const int width = heads * std::max(least_head_size, dice.one_of({3, 8, 20}));
  if (family == MediaFamily::kQwen25Vl || family == MediaFamily::kQwen3Vl)
    return qwen_config(family, heads, round_up(width / heads, 4), dice);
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
  if (spec.has_any_size()) {
    const int columns = dice.between(1, 12);
    const int rows =
        dice.one_of({1, dice.between(1, kMostPieceTokens / columns), kMostPieceTokens / columns});
    return {rows * columns, columns, dice.between(1, spec.video_frames)};
  }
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
