#include "media/recipes/image_recipe.h"

#include <cmath>

namespace tenon {

void ImageLayout::cut(int tile_rows, int tile_columns, int tile_size) {
  const int latest = static_cast<int>(resizes.size()) - 1;
  for (int row = 0; row < tile_rows; ++row) {
    for (int column = 0; column < tile_columns; ++column)
      tiles.push_back({latest, column * tile_size, row * tile_size});
  }
}

LevelTable read_levels(const ProcessorSettings& settings, const Normalisation& fallback) {
  const double factor = settings.flag("do_rescale", true) ? settings.number("rescale_factor", 1.0 / 255) : 1;
  if (factor <= 0 || factor > 255) settings.reject("rescale_factor", "it must be above 0 and at most 255");
  Normalisation norm{{0, 0, 0}, {1, 1, 1}};
  if (settings.flag("do_normalize", fallback.applies)) {
    norm = {settings.colour("image_mean", fallback.mean), settings.colour("image_std", fallback.deviation)};
  }
  LevelTable table;
  for (size_t c = 0; c < table.size(); ++c) {
    if (std::abs(norm.mean[c]) > 1e6) settings.reject("image_mean", "each must be from -1e6 to 1e6");
    if (norm.deviation[c] < 1e-6 || norm.deviation[c] > 1e6)
      settings.reject("image_std", "each must be from 1e-6 to 1e6");
    // Rounded at the same points as in transformers.
    for (int level = 0; level < 256; ++level) {
      table[c][level] = (static_cast<float>(level * factor) - static_cast<float>(norm.mean[c])) /
                        static_cast<float>(norm.deviation[c]);
    }
  }
  return table;
}

Filter read_filter(const ProcessorSettings& settings, Filter fallback) {
  const double wanted = settings.number("resample", static_cast<int>(fallback));
  for (const Filter filter : {Filter::kLanczos, Filter::kBilinear, Filter::kBicubic}) {
    if (wanted == static_cast<int>(filter)) return filter;
  }
  settings.reject("resample", "it must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
}

void expect_square(const ProcessorSettings& settings, const std::string& key, int side) {
  if (settings.has(key) && settings.square(key) != side) {
    settings.reject(key, fmt::format("the model's encoder takes {0} x {0}", side));
  }
}

}  // namespace tenon
