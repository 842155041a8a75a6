#include "media/recipes/smart_resize.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include "media/item.h"

namespace tenon {
namespace {

constexpr int kMaxAspectRatio = 200;

}  // namespace

PixelRange PixelRange::read(const ProcessorSettings& settings, PixelRange fallback) {
  const std::string least = settings.latest({"min_pixels", "size.shortest_edge", "size.min_pixels"});
  const std::string most = settings.latest({"max_pixels", "size.longest_edge", "size.max_pixels"});
  constexpr int kAny = std::numeric_limits<int>::max();
  PixelRange range{settings.count(least, static_cast<int>(fallback.least), kAny),
                   settings.count(most, static_cast<int>(fallback.most), kAny)};
  if (range.least > range.most && settings.latest({least, most}) == least && settings.has(least)) {
    settings.reject(least, fmt::format("the most pixels are {}", range.most));
  }
  return range;
}

ImageSize smart_resize(ImageSize size, int tile, PixelRange range, int frames) {
  const double width = size.width;
  const double height = size.height;
  if (std::max(width, height) / std::min(width, height) > kMaxAspectRatio) {
    throw MediaError("The picture is {} x {}, but one side may be at most {} times the other.", size.width,
                     size.height, kMaxAspectRatio);
  }
  const auto scaled = [&](const auto& tiles_in) -> ImageSize {
    return {tile * static_cast<int>(tiles_in(width)), tile * static_cast<int>(tiles_in(height))};
  };
  // Halves go to the even side, and the steps are in transformers' order, so that each rounding is the same.
  const ImageSize nearest = scaled([&](double side) { return std::nearbyint(side / tile); });
  const auto pixels = static_cast<int64_t>(frames * nearest.pixels());
  if (pixels > range.most) {
    const double factor = std::sqrt(frames * height * width / static_cast<double>(range.most));
    return scaled([&](double side) { return std::max(1.0, std::floor(side / factor / tile)); });
  }
  if (pixels < range.least) {
    const double factor = std::sqrt(static_cast<double>(range.least) / (frames * height * width));
    return scaled([&](double side) { return std::ceil(side * factor / tile); });
  }
  return nearest;
}

int64_t most_pixels(int tile, PixelRange range, int frames) {
  const double least = static_cast<double>(range.least) / frames;
  const double most = static_cast<double>(range.most) / frames;
  // The thinnest pictures gain the most: in growing, up to a tile on each side; in shrinking, on the short
  // one.
  const double stretch = std::sqrt(kMaxAspectRatio);
  const double grown = (std::sqrt(least) * stretch + tile) * (std::sqrt(least) / stretch + tile);
  const double shrunk = std::max<double>(std::sqrt(most) * stretch, tile) * tile;
  return static_cast<int64_t>(std::ceil(std::max({most, grown, shrunk})));
}

Piece piece_of_size(ImageSize size, const MediaSpec& spec, std::string_view what) {
  const int tile = spec.tile_size;
  if (size.width % tile != 0 || size.height % tile != 0) {
    throw MediaError("{} is {} x {}, but without do_resize each side must be a multiple of {}.", what,
                     size.width, size.height, tile);
  }
  const int columns = size.width / tile;
  const int64_t tokens = int64_t{columns} * (size.height / tile);
  if (tokens > spec.max_tiles) {
    throw MediaError(
        "{} takes {} tokens at {} x {}, but the maximum context length and the max_pixels at start-up allow "
        "{}. "
        "Set max_pixels below {} in mm_processor_kwargs, or start with a larger --max-model-len or "
        "max_pixels.",
        what, tokens, size.width, size.height, spec.max_tiles, int64_t{spec.max_tiles} * tile * tile);
  }
  return {.length = static_cast<int>(tokens), .variant = columns};
}

void check_qwen_settings(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"min_pixels", "max_pixels", "size", "do_resize", "resample", "fps", "num_frames",
                            "min_frames", "max_frames", "do_sample_frames", "cap_pixels_per_frame",
                            "max_video_tokens", "images_kwargs", "videos_kwargs"});
  settings.within("size").allow_arguments({"shortest_edge", "longest_edge"});
  settings.expect("temporal_patch_size", spec.video_frames);
  if (settings.has("patch_size") &&
      settings.number("patch_size", 0) * settings.number("merge_size", 2) != spec.tile_size) {
    settings.reject("patch_size",
                    fmt::format("the model needs patch_size x merge_size to be {}", spec.tile_size));
  }
}

}  // namespace tenon
