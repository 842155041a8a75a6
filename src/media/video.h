#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include "media/source.h"

namespace tenon {

constexpr int64_t kMaxFramePixels = int64_t{1} << 25;
constexpr int kMaxVideoFrames = 1 << 20;
// These two bound the time that decoding takes: in all, and to get from one sampled frame to the next.
constexpr int64_t kMaxDecodedPixels = int64_t{1} << 38;
constexpr int64_t kMaxDecodedPixelsPerSample = int64_t{1} << 33;

struct VideoIndex;

// A file whose frames have been listed, and not decoded. Everything throws MediaError.
class VideoFile {
 public:
  // Finds the format from the bytes, and checks the limits.
  explicit VideoFile(const std::shared_ptr<const std::string>& file);

  ImageSize size() const;  // upright
  int frames() const;
  double fps() const;  // on average
  uint64_t index_bytes() const;

  // Its readers are for the `sampled` frames, which are in rising order.
  VideoSource source(std::span<const int> sampled) const;

 private:
  std::shared_ptr<const VideoIndex> index_;
};

}  // namespace tenon
