#pragma once

#include <cstdint>
#include <string_view>
#include "media/recipes/image_recipe.h"

namespace tenon {

// Qwen keeps a picture's shape, makes its sides whole tiles, and brings its area into this range.
struct PixelRange {
  int64_t least = 0;
  int64_t most = 0;

  // From min_pixels and max_pixels, or from `size`.
  static PixelRange read(const ProcessorSettings& settings, PixelRange fallback);
};

// The range is for `frames` pictures together. Throws MediaError.
ImageSize smart_resize(ImageSize size, int tile, PixelRange range, int frames = 1);

// The most that smart_resize gives one of `frames` pictures. Whole tiles can take it past the range.
int64_t most_pixels(int tile, PixelRange range, int frames = 1);

// The piece for a picture of this size. Throws MediaError, which calls the picture `what`, if the encoder
// cannot take it.
Piece piece_of_size(ImageSize size, const MediaSpec& spec, std::string_view what);

// Refuses arguments that Qwen's processors lack, and a patch that is not the model's.
void check_qwen_settings(const ProcessorSettings& settings, const MediaSpec& spec);

}  // namespace tenon
