#pragma once

#include <array>
#include <functional>
#include <vector>

#include "media/placeholders.h"
#include "media/resize.h"
#include "media/settings.h"
#include "media/spec.h"

namespace tenon {

// A square of the model's tile size, cut from the result of one resize. What overhangs it is black.
struct Tile {
  int resize = 0;
  int left = 0;
  int top = 0;
};

// All that is done to an image of one size.
struct ImageLayout {
  std::vector<Resize> resizes;  // each works on the result of the one before
  std::vector<Piece> pieces;
  std::vector<Tile>
      tiles;     // each piece takes the next `length` of these; none if the last result is the piece
  int rows = 0;  // as in PreparedMedia
  int columns = 0;

  // Covers the latest result with tiles, row by row.
  void cut(int tile_rows, int tile_columns, int tile_size);
};

// What the encoder is given for each level of each colour.
using LevelTable = std::array<std::array<float, 256>, 3>;

struct ImageRecipe {
  LevelTable levels;
  std::function<ImageLayout(ImageSize)> lay_out;  // may throw MediaError
  PlaceholderRules placeholders;
  int64_t most_pixels = 0;  // of a piece, if the settings decide that
};

ImageRecipe llava_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
ImageRecipe mllama_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
ImageRecipe idefics3_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
ImageRecipe gemma3_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
ImageRecipe gemma4_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
ImageRecipe qwen_recipe(const ProcessorSettings& settings, const MediaSpec& spec);

// The settings that the families share.

struct Normalisation {
  std::array<double, 3> mean;
  std::array<double, 3> deviation;
  bool applies = true;  // unless do_normalize says otherwise
};

constexpr Normalisation kClipNormalisation{{0.48145466, 0.4578275, 0.40821073},
                                           {0.26862954, 0.26130258, 0.27577711}};
constexpr Normalisation kPlusMinusOne{{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};

LevelTable read_levels(const ProcessorSettings& settings, const Normalisation& fallback);
Filter read_filter(const ProcessorSettings& settings, Filter fallback);
// The size under `key` is absent or a square of `side`.
void expect_square(const ProcessorSettings& settings, const std::string& key, int side);

}  // namespace tenon
