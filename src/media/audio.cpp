#include "media/audio.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>

#include <utility>
#include "base/bytes.h"
#include "media/codecs/sound_reader.h"
#include "media/format.h"

namespace tenon {
namespace {

constexpr int kMinRate = 1000;
constexpr int kMaxRate = 768'000;
constexpr int kMaxChannels = 255;
// Bounds the time that a small file of compressed silence can take. Three hours of 96 kHz stereo fit.
constexpr int64_t kMaxStoredSamples = int64_t{1} << 31;
// Far above any scale in use, and low enough that a spectrum's power stays finite.
constexpr float kMaxAmplitude = 0x1p32F;
constexpr size_t kBlockFrames = 4096;
static_assert(kBlockFrames * (kSampleRate / kMinRate + 1) <= AudioStream::kLargestBlock);

void check_limits(int64_t frames, int rate, int channels) {
  if (rate < kMinRate || rate > kMaxRate) {
    throw MediaError("The audio's sample rate is {} Hz, but it must be from {} to {}.", rate, kMinRate,
                     kMaxRate);
  }
  if (channels < 1 || channels > kMaxChannels) {
    throw MediaError("The audio has {} channels, but it must have from 1 to {}.", channels, kMaxChannels);
  }
  if (frames > int64_t{kMaxAudioSeconds} * rate) {
    throw MediaError("The audio lasts {} s, but the limit is {} s. Send it in parts.",
                     (frames - 1) / rate + 1, kMaxAudioSeconds);
  }
  if (frames * channels > kMaxStoredSamples) {
    throw MediaError(
        "The audio has {} samples over all channels, but the limit is {}. Lower its rate or channels.",
        frames * channels, kMaxStoredSamples);
  }
}

void check_amplitudes(std::span<const float> samples) {
  for (const float sample : samples) {
    if (!(std::abs(sample) <= kMaxAmplitude)) {
      throw MediaError("The audio holds the sample {}, but samples must be finite, and about -1 to 1.",
                       sample);
    }
  }
}

AudioHeader header_of(int64_t frames, int rate, int channels) {
  check_limits(frames, rate, channels);
  if (frames <= 0) throw MediaError("The audio holds no samples.");
  const int64_t samples = ceil_div(frames * kSampleRate, rate);
  // The resampler's filters, the decoder's tables, and FLAC's longest block for each channel.
  return {samples, samples * sizeof(float) + (8 + channels) * kMiB};
}

// Turns blocks of mono sound into a known number of samples at kSampleRate, and appends them to a clip.
class Resampler {
 public:
  Resampler(int rate, int64_t samples) : rate_(rate), left_(samples) {
    if (rate == kSampleRate) return;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    const soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
    soxr_error_t error = nullptr;
    // The library sets up shared tables without a lock of its own.
    static std::mutex creating;
    const std::lock_guard lock(creating);
    soxr_.reset(soxr_create(rate, kSampleRate, 1, &error, nullptr, &quality, &one_thread));
    check(error);
  }

  void add(std::span<const float> block, std::vector<float>& clip) {
    if (soxr_) return process(block, ceil_div(block.size() * kSampleRate, rate_) + kBlockFrames, clip);
    clip.insert(clip.end(), block.begin(), block.end());
    left_ -= block.size();
  }

  // The resampler rounds the length where we round it up, so the last sample may stay zero.
  void finish(std::vector<float>& clip) {
    if (soxr_) process({}, left_, clip);
    clip.resize(clip.size() + std::exchange(left_, 0));
  }

 private:
  static void check(soxr_error_t error) {
    if (error != nullptr) throw MediaError("The audio cannot be resampled: {}.", error);
  }

  void process(std::span<const float> block, size_t room, std::vector<float>& clip) {
    const size_t filled = clip.size();
    room = std::min(room, left_);
    clip.resize(filled + room);
    size_t written = 0;
    check(
        soxr_process(soxr_.get(), block.data(), block.size(), nullptr, clip.data() + filled, room, &written));
    clip.resize(filled + written);
    left_ -= written;
  }

  size_t rate_;
  size_t left_;
  std::unique_ptr<soxr, decltype(&soxr_delete)> soxr_{nullptr, soxr_delete};
};

std::unique_ptr<SoundReader> open_sound(std::string_view file) {
  const AudioFormat format = audio_format_of(file);
  const auto open = [format, data = without_id3(file)] {
    if (format == AudioFormat::kContainer) return open_sound_track(data);
    return format == AudioFormat::kMp3 ? open_mp3(data) : open_sndfile(data, format);
  };
  std::unique_ptr<SoundReader> reader = open();
  check_limits(0, reader->rate, reader->channels);
  if (reader->frames) return reader;

  std::vector<float> block(kBlockFrames * reader->channels);
  int64_t frames = 0;
  while (const int64_t count = reader->read(block))
    check_limits(frames += count, reader->rate, reader->channels);
  const uint64_t extra_bytes = reader->extra_bytes;
  reader.reset();
  reader = open();
  reader->frames = frames;
  reader->extra_bytes = extra_bytes;
  return reader;
}

// Leaves each frame's mean at the front of `samples`.
void mix_down(std::span<float> samples, size_t channels) {
  if (channels == 1) return;
  for (size_t frame = 0; frame < samples.size() / channels; ++frame) {
    float sum = 0;
    for (const float sample : samples.subspan(frame * channels, channels)) sum += sample;
    samples[frame] = sum / static_cast<float>(channels);
  }
}

}  // namespace

AudioHeader read_audio_header(std::string_view file) {
  const auto reader = open_sound(file);
  AudioHeader header = header_of(*reader->frames, reader->rate, reader->channels);
  header.decoding_bytes += reader->extra_bytes;
  return header;
}

struct AudioStream::State {
  explicit State(std::string_view file) : reader(open_sound(file)) {}

  const std::unique_ptr<SoundReader> reader;
  const int64_t frames = reader->frames.value();
  const int64_t samples = header_of(frames, reader->rate, reader->channels).samples;
  Resampler resampler{reader->rate, samples};
  std::vector<float> buffer = std::vector<float>(kBlockFrames * reader->channels);
  int64_t done = 0;
};

AudioStream::AudioStream(std::string_view file) : state_(std::make_unique<State>(file)) {}
AudioStream::~AudioStream() = default;

int64_t AudioStream::samples() const { return state_->samples; }

bool AudioStream::read(std::vector<float>& samples) {
  auto& [reader, frames, total, resampler, buffer, done] = *state_;
  if (done == frames) {
    resampler.finish(samples);
    return false;
  }
  const size_t channels = reader->channels;
  const size_t wanted = std::min<size_t>(kBlockFrames, frames - done);
  const int64_t count = reader->read(std::span(buffer).first(wanted * channels));
  if (count <= 0)
    throw_damaged(reader->format_name, fmt::format("it holds {} of its {} samples", done, frames));
  const auto block = std::span(buffer).first(count * channels);
  check_amplitudes(block);
  mix_down(block, channels);
  resampler.add(block.first(count), samples);
  done += count;
  return true;
}

std::vector<float> decode_audio(std::string_view file) {
  AudioStream stream(file);
  std::vector<float> clip;
  clip.reserve(stream.samples());
  while (stream.read(clip)) {
  }
  return clip;
}

AudioHeader check_samples(std::span<const float> samples, int rate) {
  const AudioHeader header = header_of(std::ssize(samples), rate, 1);
  check_amplitudes(samples);
  return header;
}

std::vector<float> resample(std::span<const float> samples, int rate) {
  const int64_t count = header_of(std::ssize(samples), rate, 1).samples;
  Resampler resampler(rate, count);
  std::vector<float> clip;
  clip.reserve(count);
  for (size_t done = 0; done < samples.size(); done += kBlockFrames) {
    resampler.add(samples.subspan(done, std::min(kBlockFrames, samples.size() - done)), clip);
  }
  resampler.finish(clip);
  return clip;
}

}  // namespace tenon
