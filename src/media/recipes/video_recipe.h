#pragma once

#include <functional>
#include <optional>
#include <vector>
#include "media/recipes/image_recipe.h"

namespace tenon {

// The most frames that are taken from one video.
constexpr int kMaxSampledFrames = 4096;

// The frames that are at hand: all of a file's, or a list that may have been sampled from a longer video.
struct Footage {
  ImageSize size;
  int frames = 0;
  bool is_file = false;
  std::optional<double> fps;  // of the whole video
  int total_frames = 0;       // of the whole video
  std::vector<int> indices;   // where each frame is in the whole video; empty if that is all at hand
  std::optional<bool> do_sample_frames;  // unless mm_processor_kwargs says otherwise

  int index_of(int frame) const { return indices.empty() ? frame : indices[frame]; }
};

// All that is done to one video.
struct VideoLayout {
  std::vector<int> frames;  // of the footage; each piece takes the next Piece::frames of these
  Resize resize;
  std::vector<Piece> pieces;
  std::vector<double> seconds;  // as in PreparedMedia
};

struct VideoRecipe {
  LevelTable levels;
  std::function<VideoLayout(const Footage&)> lay_out;  // may throw MediaError
  int64_t most_pixels = 0;                             // of a frame
};

// `io` is the `video` of media_io_kwargs.
VideoRecipe qwen_video_recipe(const ProcessorSettings& settings, const ProcessorSettings& io,
                              const MediaSpec& spec);

// A list of `frames`, as `metadata` describes it in vLLM's words. The caller sets the size.
Footage read_footage(const ProcessorSettings& metadata, int frames);

// A rate above 0. vLLM writes 0 or -1 for none, and qwen-vl-utils a list with one for each video.
std::optional<double> read_fps(const ProcessorSettings& settings);

}  // namespace tenon
