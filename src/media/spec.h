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
enum class MediaFamily : uint8_t { kLlava, kMllama, kIdefics3, kUltravox, kWhisper, kGemma3, kGemma4 };

// What the encoder takes in one pass: an image, a crop of one, or up to 30 s of sound.
struct Piece {
  int length = 1;   // its real tiles, or its mel frames
  int variant = 0;  // Llama 3.2 Vision's aspect ratio id, or Gemma 4's columns of tiles

  bool operator==(const Piece&) const = default;
};

struct MediaSpec {
  MediaFamily family = MediaFamily::kLlava;
  TokenId placeholder = 0;  // for images; audio is tracked by position alone
  TokenId image_start = 0;  // Gemma puts these two around an image's placeholders
  TokenId image_end = 0;

  // A piece's values are [max_tiles][3][tile_size][tile_size], normalised, with unused tiles zero.
  int tile_size = 0;
  int max_tiles = 1;
  std::vector<std::pair<int, int>> aspect_ratios;  // (rows, columns) of tiles; the first has id 1
  int image_tokens = 0;                            // the prompt positions that a piece takes
  bool token_per_tile = false;                     // a piece takes one position for each real tile instead

  // A piece's values are [mel_bins][length]. Whisper takes only pieces of max_frames.
  int mel_bins = 0;
  int max_frames = 0;
  int frames_per_token = 0;  // 0 if sound takes no prompt positions

  bool is_audio() const { return mel_bins > 0; }
  std::string_view modality() const { return is_audio() ? "audio" : "image"; }

  size_t values_of(Piece piece) const {
    return is_audio() ? size_t{1} * mel_bins * piece.length : size_t{3} * max_tiles * tile_size * tile_size;
  }
  int tokens_of(Piece piece) const {
    if (!is_audio()) return token_per_tile ? piece.length : image_tokens;
    return frames_per_token == 0 ? 0 : ceil_div(piece.length, frames_per_token);
  }

  // Whether the encoder can take `piece`.
  bool accepts(Piece piece) const {
    if (family == MediaFamily::kWhisper) return piece.length == max_frames;
    if (piece.length <= 0 || piece.length > (is_audio() ? max_frames : max_tiles)) return false;
    if (token_per_tile) return piece.variant > 0 && piece.length % piece.variant == 0;
    return piece.variant >= 0 && piece.variant <= std::ssize(aspect_ratios);
  }
  bool splits_items() const { return family == MediaFamily::kIdefics3 || family == MediaFamily::kUltravox; }
};

}  // namespace tenon
