#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenon {

constexpr int kSamplesPerFrame = 160;
constexpr int kSamplesPerWindow = 400;

// Whisper's log-mel spectrogram, [bins][frames], of `samples` with zeros after them up to `padded_samples`,
// which is at least their count and above 200. There are padded_samples / kSamplesPerFrame frames. It holds
// little besides its result.
std::vector<float> log_mel(std::span<const float> samples, int64_t padded_samples, int bins);

}  // namespace tenon
