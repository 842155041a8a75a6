#include "media/recipes/video_recipe.h"

#include <algorithm>
#include <cmath>
#include "media/item.h"

namespace tenon {

std::optional<double> read_fps(const ProcessorSettings& settings) {
  const std::vector<double> rates = settings.numbers("fps");
  if (std::ranges::adjacent_find(rates, std::not_equal_to()) != rates.end()) {
    settings.reject("fps", "one rate must serve all videos");
  }
  if (rates.empty() || rates.front() <= 0) return std::nullopt;
  if (rates.front() < 1e-4 || rates.front() > 1e6) settings.reject("fps", "it must be from 1e-4 to 1e6");
  return rates.front();
}

Footage read_footage(const ProcessorSettings& metadata, int frames) {
  constexpr int kMostFrames = 1 << 30;
  if (frames < 1) throw MediaError("The video has no frames.");
  Footage footage{.frames = frames, .fps = read_fps(metadata)};
  if (metadata.has("do_sample_frames")) footage.do_sample_frames = metadata.flag("do_sample_frames", false);

  const std::string key = "frames_indices";
  for (const double index : metadata.numbers(key)) {
    const int least = footage.indices.empty() ? 0 : footage.indices.back();
    if (index != std::floor(index) || index < least || index >= kMostFrames) {
      metadata.reject(key, "it must hold whole numbers that rise from 0");
    }
    footage.indices.push_back(static_cast<int>(index));
  }
  if (metadata.has(key) && std::ssize(footage.indices) != frames) {
    metadata.reject(key, fmt::format("the video has {} frames", frames));
  }

  const int end = footage.index_of(frames - 1) + 1;
  footage.total_frames = metadata.count("total_num_frames", end, kMostFrames);
  if (footage.indices.empty() && footage.total_frames != frames) {
    metadata.reject("total_num_frames", fmt::format("there are {} frames and no frames_indices", frames));
  }
  if (footage.total_frames < end) {
    metadata.reject("total_num_frames", fmt::format("frames_indices reaches {}", end - 1));
  }
  return footage;
}

}  // namespace tenon
