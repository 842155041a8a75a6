#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <memory>
#include "media/item.h"

namespace tenon {

constexpr int kSampleRate = 16000;
constexpr int kMaxAudioSeconds = 3 * 3600;

struct AudioHeader {
  int64_t samples = 0;          // exactly what decode_audio gives
  uint64_t decoding_bytes = 0;  // the most that it holds at once, its result included

  uint64_t decoder_bytes() const { return decoding_bytes - samples * sizeof(float); }
};

// Finds the format from the bytes and checks the limits, without decoding (but for a file that does not state
// its length, whose samples are counted). Throws MediaError.
AudioHeader read_audio_header(std::string_view file);

// Mono at kSampleRate. Throws MediaError.
std::vector<float> decode_audio(std::string_view file);

// The same samples, a block at a time. It holds AudioHeader::decoder_bytes.
class AudioStream {
 public:
  static constexpr size_t kLargestBlock = 1 << 17;

  // `file` must outlive it. Both throw MediaError.
  explicit AudioStream(std::string_view file);
  ~AudioStream();
  // Appends the next block, which may be empty. False after the last.
  bool read(std::vector<float>& samples);

  int64_t samples() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The same two for mono samples at any rate.
AudioHeader check_samples(std::span<const float> samples, int rate);
std::vector<float> resample(std::span<const float> samples, int rate);

}  // namespace tenon
