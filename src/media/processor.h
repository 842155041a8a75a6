#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <functional>
#include <optional>
#include "media/item.h"
#include "media/placeholders.h"
#include "media/source.h"

namespace tenon {

struct VideoRecipe;

struct PreparedMedia {
  MediaItem item;
  // Idefics3 writes its grid of crops into the prompt. The pieces are the crops, row by row, and then the
  // whole image. Both are 0 if there is only the whole.
  int rows = 0;
  int columns = 0;
  // Qwen3 writes the time of each piece of a video into the prompt.
  std::vector<double> seconds;
  // What the item keeps alive beside the bytes that it was made from.
  uint64_t index_bytes = 0;
};

// Turns images, videos or clips into a model's pieces, as its processor in transformers does. Preparing reads
// only headers; the work is left to MediaItem::decode, which keeps alive all that it needs. Each method
// throws MediaError. Any number of threads may share one.
class MediaProcessor {
 public:
  // Reads the processor's settings in `folder`, if it has any. Throws ModelError.
  MediaProcessor(const std::filesystem::path& folder, const MediaSpec& spec);

  // With mm_processor_kwargs and media_io_kwargs, JSON objects. A key that cannot be honoured is refused by
  // name.
  MediaProcessor with(std::string_view arguments, std::string_view io_arguments = {}) const;

  // The most pixels that an image, or a frame of a video, is given. 0 unless the settings decide that.
  int64_t most_image_pixels() const;
  int64_t most_frame_pixels() const;

  const PlaceholderRules& placeholders() const;

  // A file's bytes, whatever they were labelled.
  PreparedMedia from_file(std::shared_ptr<const std::string> file) const;
  // Rows of red, green and blue.
  PreparedMedia from_pixels(std::vector<uint8_t> rgb, int width, int height) const;
  // One piece's values, already resized and normalised. Only for LLaVA.
  PreparedMedia from_values(std::vector<float> values) const;
  // Mono, at any rate.
  PreparedMedia from_samples(std::vector<float> samples, int rate) const;

  // A video file's bytes.
  PreparedMedia from_video_file(const std::shared_ptr<const std::string>& file) const;

  // Only the frames that are sampled are asked for, each once.
  struct Frames {
    int count = 0;
    std::function<ImageSource(int frame)> source;
  };
  // `metadata` is vLLM's, as a JSON object. It is empty for bare frames.
  PreparedMedia from_frames(const Frames& frames, std::string_view metadata) const;
  // Frames that came in a URL, whose metadata is in media_io_kwargs.
  PreparedMedia from_frames(const Frames& frames) const;

 private:
  struct Settings;

  const VideoRecipe& video_recipe() const;

  std::shared_ptr<const Settings> settings_;
};

}  // namespace tenon
