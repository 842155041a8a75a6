// Qwen2.5-VL, Qwen3-VL and Qwen3.5: keep the image's shape, within a range of pixels.

#include "media/processor.h"
#include "media/recipes/image_recipe.h"
#include "media/recipes/smart_resize.h"

namespace tenon {
namespace {

// transformers' for a file that does not say, and those of the published models for a folder without one.
constexpr PixelRange kDefaultRange{56 * 56, 28 * 28 * 1280};
constexpr PixelRange kQwen25Range{56 * 56, 28 * 28 * 16384};
constexpr PixelRange kQwen3Range{256 * 256, 32 * 32 * 16384};

PlaceholderRules qwen_placeholders(const MediaSpec& spec) {
  const auto frame = [spec](const PreparedMedia& media, const auto& name) {
    const std::string_view placeholder =
        name(media.item.is_video() ? spec.video_placeholder : spec.placeholder);
    std::string text;
    for (size_t piece = 0; piece < media.item.pieces.size(); ++piece) {
      text += media.seconds.empty() ? std::string(placeholder)
                                    : fmt::format("<{:.1f} seconds>{}{}{}", media.seconds[piece],
                                                  name(spec.image_start), placeholder, name(spec.image_end));
    }
    return text;
  };
  return {.frame = frame,
          .markers_are_enclosed = true,
          .video_frame_encloses_pieces = spec.family == MediaFamily::kQwen3Vl};
}

}  // namespace

ImageRecipe qwen_recipe(const ProcessorSettings& all, const MediaSpec& spec) {
  all.within("images_kwargs").allow_arguments({"min_pixels", "max_pixels", "size", "do_resize", "resample"});
  const ProcessorSettings settings = all.opened("images_kwargs");
  check_qwen_settings(settings, spec);
  const bool is_qwen3 = spec.family == MediaFamily::kQwen3Vl;
  const PixelRange published = is_qwen3 ? kQwen3Range : kQwen25Range;
  const PixelRange range = PixelRange::read(settings, settings.has_file() ? kDefaultRange : published);
  const Filter filter = read_filter(settings, Filter::kBicubic);
  const bool resizes = settings.flag("do_resize", true);

  const auto lay_out = [=](ImageSize size) -> ImageLayout {
    const ImageSize result = resizes ? smart_resize(size, spec.tile_size, range) : size;
    return {.resizes = {Resize::scale(size, result, filter)},
            .pieces = {piece_of_size(result, spec, "The image")}};
  };
  return {read_levels(settings, is_qwen3 && !settings.has_file() ? kPlusMinusOne : kClipNormalisation),
          lay_out, qwen_placeholders(spec), most_pixels(spec.tile_size, range)};
}

}  // namespace tenon
