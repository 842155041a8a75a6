#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>
#include "base/range.h"
#include "media/audio.h"

namespace tenon {

constexpr int kSamplesPerFrame = 160;
constexpr int kSamplesPerWindow = 400;

// Whisper's log-mel spectrogram, [bins][frames], of `samples` with zeros after them up to `padded_samples`,
// which is at least their count and above 200. There are padded_samples / kSamplesPerFrame frames. It holds
// little besides its result.
std::vector<float> log_mel(std::span<const float> samples, int64_t padded_samples, int bins);

// The same bits for a file that needs no padding, a window at a time, in memory that does not grow with the
// file. It decodes the file twice, since the loudest moment scales every window.
class MelStream {
 public:
  // `file` must outlive it. Both throw MediaError.
  MelStream(std::string_view file, int bins, int window_frames);
  // Fills [bins][window_frames], with zeros after the last frame. Going back takes another pass over the
  // file.
  void read(int seek, std::span<float> window);

  static uint64_t held_bytes(const AudioHeader& header, int window_frames);

 private:
  void rewind();
  void hold(Range frames);

  const std::string_view file_;
  const int bins_;
  const int window_frames_;
  float loudest_ = 0;
  std::optional<AudioStream> stream_;
  std::vector<float> held_;
  int64_t first_held_ = 0;
};

}  // namespace tenon
