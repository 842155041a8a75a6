#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "media/item.h"
#include "media/placeholders.h"

namespace tenon {

struct PreparedMedia {
  MediaItem item;
  // Idefics3 writes its grid of crops into the prompt. The pieces are the crops, row by row, and then the
  // whole image. Both are 0 if there is only the whole.
  int rows = 0;
  int columns = 0;
};

// Turns images or clips into a model's pieces, as its processor in transformers does. Preparing reads only
// headers; the work is left to MediaItem::decode, which keeps alive all that it needs. Each method throws
// MediaError. Any number of threads may share one.
class MediaProcessor {
 public:
  // Reads the processor's settings in `folder`, if it has any. Throws ModelError.
  MediaProcessor(const std::filesystem::path& folder, const MediaSpec& spec);

  // With mm_processor_kwargs, a JSON object. A key that cannot be honoured is refused by name.
  MediaProcessor with(std::string_view arguments) const;

  const PlaceholderRules& placeholders() const;

  // A file's bytes, whatever they were labelled.
  PreparedMedia from_file(std::shared_ptr<const std::string> file) const;
  // Rows of red, green and blue.
  PreparedMedia from_pixels(std::vector<uint8_t> rgb, int width, int height) const;
  // One piece's values, already resized and normalised. Only for LLaVA.
  PreparedMedia from_values(std::vector<float> values) const;
  // Mono, at any rate.
  PreparedMedia from_samples(std::vector<float> samples, int rate) const;

 private:
  struct Settings;
  std::shared_ptr<const Settings> settings_;
};

}  // namespace tenon
