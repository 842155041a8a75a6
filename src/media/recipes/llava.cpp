// LLaVA and CLIP: scale the shorter side to a fixed length, and keep the square in the middle.

#include <algorithm>

#include "media/recipes/image_recipe.h"

namespace tenon {
namespace {

struct LlavaLayout {
  int tile = 0;
  int edge = 0;            // what the shorter side becomes
  bool stretches = false;  // the longer one too
  bool pads_to_square = false;
  std::array<int, 3> padding_colour{};
  Filter filter = Filter::kBicubic;

  ImageLayout operator()(ImageSize size) const {
    const auto [shorter, longer] = std::minmax(size.width, size.height);
    const auto axis = [&, shortest = shorter, longest = longer](int side) {
      const int scaled =
          stretches || pads_to_square ? edge : static_cast<int>(int64_t{edge} * side / shortest);
      const int margin = (scaled - tile) / 2;
      return Axis{side, pads_to_square ? longest : side, scaled, {margin, margin + tile}};
    };
    return {.resizes = {{axis(size.width), axis(size.height), filter, padding_colour}},
            .pieces = {Piece{}},
            .tiles = {Tile{}}};
  }
};

void read_size(const ProcessorSettings& settings, LlavaLayout& layout) {
  settings.expect_flag("do_resize", true);
  settings.expect_flag("use_square_size", false);
  std::optional<int> edge = settings.has("size") ? settings.edge("size", "shortest_edge") : layout.tile;
  layout.stretches = !edge;
  if (!edge) edge = settings.square("size");
  if (!edge || *edge < layout.tile) {
    settings.reject("size",
                    fmt::format("it must give a shortest_edge, or a square, of at least {}", layout.tile));
  }
  layout.edge = *edge;

  if (settings.flag("do_center_crop", true)) return expect_square(settings, "crop_size", layout.tile);
  if (layout.edge != layout.tile || !(layout.stretches || layout.pads_to_square)) {
    settings.reject("do_center_crop", fmt::format("the model's encoder takes only {0} x {0}", layout.tile));
  }
}

}  // namespace

ImageRecipe llava_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  const std::string type = settings.text("image_processor_type");
  const bool is_llava = type.starts_with("LlavaImageProcessor");
  const bool is_siglip = type.starts_with("SiglipImageProcessor");
  if (!type.empty() && !is_llava && !is_siglip && !type.starts_with("CLIP")) {
    settings.reject("image_processor_type", "LLaVA needs CLIP's, SigLIP's or its own");
  }
  // For the others do_pad only evens out a batch, and so does nothing here.
  if (is_llava) {
    settings.allow_arguments({"do_pad", "resample"});
  } else {
    settings.allow_arguments({"resample"});
  }

  const Normalisation& usual = is_siglip ? kPlusMinusOne : kClipNormalisation;
  LlavaLayout layout{.tile = spec.tile_size,
                     .pads_to_square = is_llava && settings.flag("do_pad", false),
                     .filter = read_filter(settings, Filter::kBicubic)};
  read_size(settings, layout);
  if (layout.pads_to_square) {
    const std::array<double, 3> mean = settings.colour("image_mean", usual.mean);
    for (size_t c = 0; c < mean.size(); ++c) {
      if (mean[c] < 0 || mean[c] > 1) settings.reject("image_mean", "do_pad needs each to be from 0 to 1");
      layout.padding_colour[c] = static_cast<int>(mean[c] * 255);
    }
  }
  return {read_levels(settings, usual), layout};
}

}  // namespace tenon
