// Gemma 3: stretch the image over one square.

#include "media/recipes/image_recipe.h"

namespace tenon {

ImageRecipe gemma3_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"do_pan_and_scan", "resample"});
  settings.expect_flag("do_pan_and_scan", false);
  settings.expect_flag("do_resize", true);
  expect_square(settings, "size", spec.tile_size);
  const ImageSize square{spec.tile_size, spec.tile_size};
  const Filter filter = read_filter(settings, Filter::kBilinear);
  const auto lay_out = [=](ImageSize size) -> ImageLayout {
    return {.resizes = {Resize::scale(size, square, filter)}, .pieces = {Piece{}}, .tiles = {Tile{}}};
  };
  const auto frame = [spec](const PreparedMedia& /*image*/, const auto& name) {
    return fmt::format("\n\n{}{}{}\n\n", name(spec.image_start), name(spec.placeholder),
                       name(spec.image_end));
  };
  return {read_levels(settings, kPlusMinusOne), lay_out, {.image_marker = spec.image_start, .frame = frame}};
}

}  // namespace tenon
