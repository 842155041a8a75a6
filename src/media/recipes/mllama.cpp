// Llama 3.2 Vision: choose a canvas of tiles, and put the image in its top left corner, keeping its shape.

#include <algorithm>
#include <optional>
#include <tuple>

#include "media/recipes/image_recipe.h"

namespace tenon {
namespace {

struct MllamaLayout {
  int tile = 0;
  int max_tiles = 0;
  std::vector<std::pair<int, int>> canvases;
  Filter filter = Filter::kBilinear;

  // The least enlargement, or failing that the least reduction, and then the fewest tiles.
  int choose_canvas(ImageSize size) const {
    std::optional<std::tuple<bool, double, int, int>> best;
    for (int index = 0; index < std::ssize(canvases); ++index) {
      const auto [rows, columns] = canvases[index];
      if (rows * columns > max_tiles) continue;
      const double scale = std::min(1.0 * rows * tile / size.height, 1.0 * columns * tile / size.width);
      const std::tuple rank{scale < 1, scale < 1 ? -scale : scale, rows * columns, index};
      if (!best || rank < *best) best = rank;
    }
    return std::get<3>(best.value());
  }

  // An image grows only until it fills one tile.
  ImageSize fit(ImageSize size, int rows, int columns) const {
    const int width = std::clamp(size.width, tile, columns * tile);
    const int height = std::clamp(size.height, tile, rows * tile);
    const double across = 1.0 * width / size.width;
    const double down = 1.0 * height / size.height;
    if (across < down) return {width, std::clamp(static_cast<int>(size.height * across), 1, height)};
    return {std::clamp(static_cast<int>(size.width * down), 1, width), height};
  }

  ImageLayout operator()(ImageSize size) const {
    const int canvas = choose_canvas(size);
    const auto [rows, columns] = canvases[canvas];
    ImageLayout layout{.resizes = {Resize::scale(size, fit(size, rows, columns), filter)},
                       .pieces = {{.length = rows * columns, .variant = canvas + 1}}};
    layout.cut(rows, columns, tile);
    return layout;
  }
};

}  // namespace

ImageRecipe mllama_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"max_image_tiles", "resample"});
  settings.expect_flag("do_resize", true);
  settings.expect_flag("do_pad", true);
  expect_square(settings, "size", spec.tile_size);
  if (!settings.is_argument("max_image_tiles")) settings.expect("max_image_tiles", spec.max_tiles);
  const MllamaLayout layout{spec.tile_size, settings.count("max_image_tiles", spec.max_tiles, spec.max_tiles),
                            spec.aspect_ratios, read_filter(settings, Filter::kBilinear)};
  const auto is_allowed = [&](std::pair<int, int> canvas) {
    return canvas.first * canvas.second <= layout.max_tiles;
  };
  if (std::ranges::none_of(layout.canvases, is_allowed)) {
    settings.reject("max_image_tiles", "the model's supported_aspect_ratios all need more");
  }
  // The published models use CLIP's figures, but a file that names none gets transformers' default.
  return {read_levels(settings, settings.has_file() ? kPlusMinusOne : kClipNormalisation),
          layout,
          {.marker_needs_image = true, .start_token_follows_markers = true}};
}

}  // namespace tenon
