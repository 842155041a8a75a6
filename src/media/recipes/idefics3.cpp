// Idefics3 and SmolVLM: stretch the image over a grid of crops, and follow the crops with the whole of it.

#include <algorithm>

#include "media/processor.h"
#include "media/recipes/image_recipe.h"

namespace tenon {
namespace {

constexpr int kMaxCrops = 256;

// Sets the longer side, keeps the shape, and rounds the shorter side up to a multiple.
ImageSize with_longer_side(ImageSize size, int longer, int multiple) {
  const double aspect = 1.0 * size.width / size.height;
  const auto rounded = [&](double side) { return std::max(1, round_up(static_cast<int>(side), multiple)); };
  if (size.width >= size.height) return {longer, rounded(longer / aspect)};
  return {rounded(longer * aspect), longer};
}

struct Idefics3Layout {
  int tile = 0;
  std::optional<int> longest_edge;
  bool splits = true;
  Filter filter = Filter::kLanczos;

  ImageLayout operator()(ImageSize size) const {
    ImageLayout layout;
    // Each of transformers' resizes rounds the pixels, so none can be merged with the next.
    const auto scale_to = [&](ImageSize next) {
      if (next != size) layout.resizes.push_back(Resize::scale(size, next, filter));
      size = next;
    };
    const auto cut = [&](int rows, int columns) {
      const ImageSize grid{columns * tile, rows * tile};
      if (layout.resizes.empty() || grid != size) layout.resizes.push_back(Resize::scale(size, grid, filter));
      size = grid;
      layout.cut(rows, columns, tile);
    };

    if (longest_edge) scale_to(with_longer_side(size, *longest_edge, 2));
    if (splits) {
      const ImageSize grid = with_longer_side(size, round_up(std::max(size.width, size.height), tile), tile);
      const int rows = ceil_div(grid.height, tile);
      const int columns = ceil_div(grid.width, tile);
      if (int64_t{rows} * columns > kMaxCrops) {
        throw MediaError("The image makes {} x {} crops, but the limit is {}. Set a smaller longest_edge.",
                         columns, rows, kMaxCrops);
      }
      if (rows * columns > 1) {
        layout.rows = rows;
        layout.columns = columns;
        cut(rows, columns);
      }
    }
    cut(1, 1);
    layout.pieces.resize(layout.tiles.size());
    return layout;
  }
};

std::string frame_crops(const PreparedMedia& image, std::string_view placeholder) {
  constexpr std::string_view kFence = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= image.rows; ++row) {
    for (int column = 1; column <= image.columns; ++column)
      text += fmt::format("{}<row_{}_col_{}>{}", kFence, row, column, placeholder);
    text += row == image.rows ? "\n\n" : "\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kFence, placeholder);
}

}  // namespace

ImageRecipe idefics3_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"do_image_splitting", "do_resize", "max_image_size", "resample", "size"});
  if (settings.has("max_image_size") && settings.edge("max_image_size", "longest_edge") != spec.tile_size) {
    settings.reject("max_image_size",
                    fmt::format("the model's encoder takes a longest_edge of {}", spec.tile_size));
  }
  Idefics3Layout layout{.tile = spec.tile_size,
                        .splits = settings.flag("do_image_splitting", true),
                        .filter = read_filter(settings, Filter::kLanczos)};
  if (settings.flag("do_resize", true)) {
    layout.longest_edge = settings.has("size") ? settings.edge("size", "longest_edge") : 4 * spec.tile_size;
    if (!layout.longest_edge) settings.reject("size", "it must give just a longest_edge");
  }
  const auto frame = [id = spec.placeholder](const PreparedMedia& image, const auto& name) {
    return frame_crops(image, name(id));
  };
  return {read_levels(settings, kPlusMinusOne), layout, {.frame = frame}};
}

}  // namespace tenon
