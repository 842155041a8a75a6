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

class PowerSpectrum {
 public:
  PowerSpectrum() : plan_(kiss_fftr_alloc(kSamplesPerWindow, 0, nullptr, nullptr)) {
    if (!plan_) throw std::bad_alloc();
    for (int i = 0; i < kSamplesPerWindow; ++i) {
      hann_[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / kSamplesPerWindow));
    }
  }

  // Of the window from `start`, in `samples` padded with zeros and then mirrored at both ends.
  std::array<float, kFrequencies> of(std::span<const float> samples, int64_t padded_samples, int64_t start) {
    std::array<float, kSamplesPerWindow> window;
    if (start >= 0 && start + kSamplesPerWindow <= std::ssize(samples)) {
      for (int i = 0; i < kSamplesPerWindow; ++i) window[i] = samples[start + i] * hann_[i];
    } else {
      for (int i = 0; i < kSamplesPerWindow; ++i) {
        int64_t at = std::abs(start + i);
        if (at >= padded_samples) at = 2 * (padded_samples - 1) - at;
        window[i] = at < std::ssize(samples) ? samples[at] * hann_[i] : 0;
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

}  // namespace

std::vector<float> log_mel(std::span<const float> samples, int64_t padded_samples, int bins) {
  constexpr int kReach = kSamplesPerWindow / 2;
  TENON_ASSERT(padded_samples >= std::ssize(samples) && padded_samples > kReach && bins > 0);
  const int64_t frames = padded_samples / kSamplesPerFrame;
  // Later windows hold only padding, in their mirrored part too.
  const int64_t sounding =
      std::min(frames, ceil_div<int64_t>(std::ssize(samples) + kReach, kSamplesPerFrame));
  const std::vector<Triangle> filters = mel_filters(bins);
  PowerSpectrum spectrum;

  std::vector<float> mel(bins * frames, std::log10(kLeastPower));
  for (int64_t frame = 0; frame < sounding; ++frame) {
    const auto power = spectrum.of(samples, padded_samples, frame * kSamplesPerFrame - kReach);
    for (int bin = 0; bin < bins; ++bin) {
      const auto& [first, weights] = filters[bin];
      float sum = 0;
      for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * power[first + i];
      mel[bin * frames + frame] = std::log10(std::max(sum, kLeastPower));
    }
  }
  const float floor = std::ranges::max(mel) - kDecadesKept;
  for (float& value : mel) value = (std::max(value, floor) + 4) / 4;
  return mel;
}

}  // namespace tenon
