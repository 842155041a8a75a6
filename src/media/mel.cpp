#include "media/mel.h"

#include <kiss_fftr.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <new>
#include <numbers>

#include "base/error.h"
#include "base/range.h"
#include "media/audio.h"

namespace tenon {
namespace {

constexpr int kFrequencies = kSamplesPerWindow / 2 + 1;
constexpr float kLeastPower = 1e-10F;
constexpr float kDecadesKept = 8;
constexpr int kReach = kSamplesPerWindow / 2;

// Slaney's scale is linear up to 1000 Hz, which is 15 mels, and then rises 27 mels for each factor of 6.4.
double hertz_of(double mel) { return mel < 15 ? mel * 200 / 3 : 1000 * std::pow(6.4, (mel - 15) / 27); }

struct Triangle {
  int first = 0;  // the frequency of weights[0]
  std::vector<float> weights;
};

std::vector<Triangle> mel_filters(int bins) {
  const double top_mel = 15 + 27 * std::log(kSampleRate / 2000.0) / std::log(6.4);
  std::vector<Triangle> filters(bins);
  for (int bin = 0; bin < bins; ++bin) {
    const auto corner = [&](int index) { return hertz_of(top_mel * (bin + index) / (bins + 1)); };
    const double low = corner(0);
    const double peak = corner(1);
    const double high = corner(2);
    Triangle& filter = filters[bin];
    for (int frequency = 0; frequency < kFrequencies; ++frequency) {
      const double hertz = 1.0 * frequency * kSampleRate / kSamplesPerWindow;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filter.weights.empty()) filter.first = frequency;
      filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
  return filters;
}

// A clip, padded with zeros and then mirrored at both ends, of which some samples are at hand.
struct Sound {
  std::span<const float> held;
  int64_t first_held = 0;
  int64_t padded_samples = 0;
};

class PowerSpectrum {
 public:
  PowerSpectrum() : plan_(kiss_fftr_alloc(kSamplesPerWindow, 0, nullptr, nullptr)) {
    if (!plan_) throw std::bad_alloc();
    for (int i = 0; i < kSamplesPerWindow; ++i) {
      hann_[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / kSamplesPerWindow));
    }
  }

  // Of the window from sample `start`.
  std::array<float, kFrequencies> of(const Sound& sound, int64_t start) {
    const auto [held, first_held, padded_samples] = sound;
    std::array<float, kSamplesPerWindow> window;
    if (const int64_t first = start - first_held;
        first >= 0 && first + kSamplesPerWindow <= std::ssize(held)) {
      for (int i = 0; i < kSamplesPerWindow; ++i) window[i] = held[first + i] * hann_[i];
    } else {
      for (int i = 0; i < kSamplesPerWindow; ++i) {
        int64_t at = std::abs(start + i);
        if (at >= padded_samples) at = 2 * (padded_samples - 1) - at;
        window[i] = at - first_held < std::ssize(held) ? held[at - first_held] * hann_[i] : 0;
      }
    }
    std::array<kiss_fft_cpx, kFrequencies> spectrum;
    kiss_fftr(plan_.get(), window.data(), spectrum.data());
    std::array<float, kFrequencies> power;
    std::ranges::transform(spectrum, power.begin(), [](kiss_fft_cpx z) { return z.r * z.r + z.i * z.i; });
    return power;
  }

 private:
  struct FreePlan {
    void operator()(kiss_fftr_cfg plan) const { kiss_fftr_free(plan); }
  };

  std::unique_ptr<kiss_fftr_state, FreePlan> plan_;
  std::array<float, kSamplesPerWindow> hann_{};
};

// Calls use(bin, frame, power).
void for_each_power(const Sound& sound, Range frames, int bins, const auto& use) {
  const std::vector<Triangle> filters = mel_filters(bins);
  PowerSpectrum spectrum;
  for (int frame = frames.begin; frame < frames.end; ++frame) {
    const auto power = spectrum.of(sound, int64_t{frame} * kSamplesPerFrame - kReach);
    for (int bin = 0; bin < bins; ++bin) {
      const auto& [first, weights] = filters[bin];
      float sum = 0;
      for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * power[first + i];
      use(bin, frame, std::max(sum, kLeastPower));
    }
  }
}

float scaled(float decades, float loudest) { return (std::max(decades, loudest - kDecadesKept) + 4) / 4; }

size_t most_held_samples(int window_frames) {
  return static_cast<size_t>(window_frames) * kSamplesPerFrame + kSamplesPerWindow +
         AudioStream::kLargestBlock;
}

}  // namespace

std::vector<float> log_mel(std::span<const float> samples, int64_t padded_samples, int bins) {
  TENON_ASSERT(padded_samples >= std::ssize(samples) && padded_samples > kReach && bins > 0);
  const int64_t frames = padded_samples / kSamplesPerFrame;
  // Later windows hold only padding, in their mirrored part too.
  const int64_t sounding =
      std::min(frames, ceil_div<int64_t>(std::ssize(samples) + kReach, kSamplesPerFrame));
  std::vector<float> mel(bins * frames, std::log10(kLeastPower));
  for_each_power({samples, 0, padded_samples}, {0, static_cast<int>(sounding)}, bins,
                 [&](int bin, int frame, float power) { mel[bin * frames + frame] = std::log10(power); });
  const float loudest = std::ranges::max(mel);
  for (float& value : mel) value = scaled(value, loudest);
  return mel;
}

MelStream::MelStream(std::string_view file, int bins, int window_frames)
    : file_(file), bins_(bins), window_frames_(window_frames) {
  held_.reserve(most_held_samples(window_frames));
  rewind();
  const Range all{0, static_cast<int>(stream_->samples() / kSamplesPerFrame)};
  float most = 0;
  for (Range some{0, window_frames}; some.begin < all.end; some = some + window_frames) {
    hold(some);
    for_each_power({held_, first_held_, stream_->samples()}, some & all, bins,
                   [&](int /*bin*/, int /*frame*/, float power) { most = std::max(most, power); });
  }
  loudest_ = std::log10(most);
  rewind();
}

uint64_t MelStream::held_bytes(const AudioHeader& header, int window_frames) {
  return header.decoder_bytes() + sizeof(float) * most_held_samples(window_frames);
}

void MelStream::rewind() {
  stream_.emplace(file_);
  held_.clear();
  first_held_ = 0;
}

void MelStream::hold(Range frames) {
  const int64_t begin = std::max<int64_t>(0, int64_t{frames.begin} * kSamplesPerFrame - kReach);
  const int64_t end = std::min(stream_->samples(), int64_t{frames.end} * kSamplesPerFrame + kReach);
  if (begin < first_held_) rewind();
  while (true) {
    const int64_t passed = std::min(begin - first_held_, std::ssize(held_));
    held_.erase(held_.begin(), held_.begin() + passed);
    first_held_ += passed;
    if (first_held_ + std::ssize(held_) >= end) return;
    stream_->read(held_);
  }
}

void MelStream::read(int seek, std::span<float> window) {
  const Range frames{
      seek, std::min(seek + window_frames_, static_cast<int>(stream_->samples() / kSamplesPerFrame))};
  hold(frames);
  std::ranges::fill(window, 0);
  for_each_power({held_, first_held_, stream_->samples()}, frames, bins_,
                 [&](int bin, int frame, float power) {
                   window[bin * window_frames_ + frame - seek] = scaled(std::log10(power), loudest_);
                 });
}

}  // namespace tenon
