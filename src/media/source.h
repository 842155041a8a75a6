#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/digest.h"
#include "media/audio.h"
#include "media/image.h"

namespace tenon {

// Sources are media whose size and digest are known, and that has not been decoded yet. The functions throw
// MediaError.

// For digests. Padding between members would make equal values differ.
template <typename T>
  requires std::has_unique_object_representations_v<T> || std::is_same_v<T, float>
std::string_view bytes_in(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct ImageSource {
  Digest digest;
  ImageHeader header;
  std::function<std::shared_ptr<const Image>()> decode;

  static ImageSource of_file(const std::shared_ptr<const std::string>& file);
  // Rows of red, green and blue.
  static ImageSource of_pixels(std::vector<uint8_t> rgb, int width, int height);
};

struct AudioSource {
  Digest digest;
  AudioHeader header;
  std::function<std::vector<float>()> decode;
};

// Gives the frame with this index, upright.
using FrameReader = std::function<std::shared_ptr<const Image>(int frame)>;

// The frames that were chosen from a video.
struct VideoSource {
  Digest digest;
  ImageHeader header;  // of each frame, and with all that the reader holds
  std::function<FrameReader()> open;
};

}  // namespace tenon
