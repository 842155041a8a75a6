#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/range.h"
#include "base/token.h"

// What a model's encoder takes. Like item.h, it needs no library, so the core can use it.
namespace tenon {

// Whose conventions apply to preprocessing and to placeholders.
enum class MediaFamily : uint8_t {
  kLlava,
  kMllama,
  kIdefics3,
  kUltravox,
  kWhisper,
  kGemma3,
  kGemma4,
  kQwen25Vl,
  kQwen3Vl
};

// What the encoder takes in one pass: an image, a crop of one, a pair of a video's frames, or up to 30 s of
// sound.
struct Piece {
  int length = 1;   // its real tiles, or its mel frames
  int variant = 0;  // Llama 3.2 Vision's aspect ratio id, or the columns of tiles of Gemma 4 and Qwen
  int frames = 1;   // of Qwen: 1 for a still image, and MediaSpec::video_frames for a video
  int time = 0;     // of Qwen2.5-VL: its rotary time, counted from its video's first piece

  bool operator==(const Piece&) const = default;
};

struct MediaSpec {
  MediaFamily family = MediaFamily::kLlava;
  TokenId placeholder = 0;  // for images; audio is tracked by position alone
  TokenId image_start = 0;  // Gemma and Qwen put these two around an image's placeholders
  TokenId image_end = 0;
  TokenId video_placeholder = 0;

  // A piece's values are [max_tiles][3][tile_size][tile_size], normalised, with unused tiles zero.
  int tile_size = 0;
  int max_tiles = 1;
  std::vector<std::pair<int, int>> aspect_ratios;  // (rows, columns) of tiles; the first has id 1
  int image_tokens = 0;                            // the prompt positions that a piece takes
  bool token_per_tile = false;                     // a piece takes one position for each real tile instead

  // Of Qwen, whose pieces have any size. Their values are [frames][3][height][width], with no padding.
  int video_frames = 0;         // in each piece of a video
  float tokens_per_second = 0;  // rotary time in a second of video; 0 if each piece is placed like an image

  // A piece's values are [mel_bins][length]. Whisper takes only pieces of max_frames.
  int mel_bins = 0;
  int max_frames = 0;
  int frames_per_token = 0;  // 0 if sound takes no prompt positions

  bool is_audio() const { return mel_bins > 0; }
  bool has_any_size() const { return video_frames > 0; }
  std::string_view modality() const { return is_audio() ? "audio" : "image"; }

  size_t values_of(Piece piece) const {
    if (is_audio()) return size_t{1} * mel_bins * piece.length;
    return size_t{3} * (has_any_size() ? piece.frames * piece.length : max_tiles) * tile_size * tile_size;
  }
  int tokens_of(Piece piece) const {
    if (!is_audio()) return token_per_tile ? piece.length : image_tokens;
    return frames_per_token == 0 ? 0 : ceil_div(piece.length, frames_per_token);
  }

  // Whether the encoder can take `piece`.
  bool accepts(Piece piece) const {
    if (family == MediaFamily::kWhisper) return piece.length == max_frames;
    if (piece.length <= 0 || piece.length > (is_audio() ? max_frames : max_tiles)) return false;
    if ((piece.frames != 1 && piece.frames != video_frames) || piece.time < 0) return false;
    if (token_per_tile) return piece.variant > 0 && piece.length % piece.variant == 0;
    return piece.variant >= 0 && piece.variant <= std::ssize(aspect_ratios);
  }
  bool splits_items() const {
    return family == MediaFamily::kIdefics3 || family == MediaFamily::kUltravox || has_any_size();
  }
};

}  // namespace tenon
