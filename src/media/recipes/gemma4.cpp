// Gemma 4: keep the image's shape, and scale it to as many tiles as it may have tokens.

#include <algorithm>
#include <cmath>

#include "media/recipes/image_recipe.h"

namespace tenon {
namespace {

// The values that the model was trained with.
constexpr std::array kTokenBudgets{70, 140, 280, 560, 1120};
constexpr int kUsualTokenBudget = 280;
constexpr Normalisation kZeroToOne{.mean = {0, 0, 0}, .deviation = {1, 1, 1}, .applies = false};

struct Gemma4Layout {
  int tile = 0;
  int max_tiles = 0;
  Filter filter = Filter::kBicubic;

  ImageLayout operator()(ImageSize size) const {
    const double scale = std::sqrt(1.0 * max_tiles * tile * tile / static_cast<double>(size.pixels()));
    int rows = static_cast<int>(scale * size.height / tile);
    int columns = static_cast<int>(scale * size.width / tile);
    // A strip too thin for one tile becomes a single line of them.
    if (rows == 0) {
      rows = 1;
      columns = std::min(size.width / size.height, max_tiles);
    } else if (columns == 0) {
      columns = 1;
      rows = std::min(size.height / size.width, max_tiles);
    }
    ImageLayout layout{.resizes = {Resize::scale(size, {columns * tile, rows * tile}, filter)},
                       .pieces = {{.length = rows * columns, .variant = columns}}};
    layout.cut(rows, columns, tile);
    return layout;
  }
};

int read_token_budget(const ProcessorSettings& settings, const MediaSpec& spec) {
  const std::string key = "max_soft_tokens";
  if (!settings.has(key)) return std::min(kUsualTokenBudget, spec.max_tiles);
  const auto* budget = std::ranges::find(kTokenBudgets, settings.number(key, 0));
  if (budget == kTokenBudgets.end()) settings.reject(key, "it must be 70, 140, 280, 560 or 1120");
  if (*budget > spec.max_tiles) {
    settings.reject(key,
                    fmt::format("memory is planned for {} tokens an image. Raise that with --hf-overrides "
                                "'{{\"vision_soft_tokens_per_image\": {}}}'",
                                spec.max_tiles, *budget));
  }
  return *budget;
}

}  // namespace

ImageRecipe gemma4_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"max_soft_tokens", "resample"});
  settings.expect_flag("do_resize", true);
  if (settings.has("patch_size") &&
      settings.number("patch_size", 0) * settings.number("pooling_kernel_size", 3) != spec.tile_size) {
    settings.reject("patch_size",
                    fmt::format("the model needs patch_size x pooling_kernel_size to be {}", spec.tile_size));
  }
  const Gemma4Layout layout{spec.tile_size, read_token_budget(settings, spec),
                            read_filter(settings, Filter::kBicubic)};
  const auto frame = [spec](const PreparedMedia& /*image*/, const auto& name) {
    return fmt::format("{}{}{}", name(spec.image_start), name(spec.placeholder), name(spec.image_end));
  };
  return {read_levels(settings, kZeroToOne), layout, {.frame = frame}};
}

}  // namespace tenon
