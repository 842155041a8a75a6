#include "frontend/speech/whisper_clip.h"

#include <algorithm>

#include "frontend/speech/whisper_rules.h"
#include "media/mel.h"

namespace tenon {

WhisperClip::WhisperClip(std::string file, MediaSpec spec, std::shared_ptr<const WorkLease> lease)
    : lease_(std::move(lease)),
      file_(std::move(file)),
      spec_(std::move(spec)),
      header_(read_audio_header(file_)),
      digest_(digest_of({file_})) {}

int WhisperClip::frames() const { return static_cast<int>(samples() / kSamplesPerFrame); }

// A short clip's last frame may be partly the silence that fills its window.
int WhisperClip::sounding_keys(int seek) const {
  const int64_t sounding = is_long() ? frames() : ceil_div<int64_t>(samples(), kSamplesPerFrame);
  return std::max(1, std::min(static_cast<int>(sounding) - seek, window_frames()) / kFramesPerTimestamp);
}

int WhisperClip::mel_frames() const { return std::max(frames(), window_frames()); }

uint64_t WhisperClip::mel_bytes() const { return sizeof(float) * spec_.values_of({.length = mel_frames()}); }

uint64_t WhisperClip::held_bytes() const {
  return file_.capacity() + (is_long() ? std::min(mel_bytes(), stream_bytes()) : 0);
}

WhisperClip::Mel WhisperClip::mel() {
  const std::scoped_lock lock(mutex_);
  if (kept_mel_) return kept_mel_;
  const int64_t padded = std::max(samples(), int64_t{window_frames()} * kSamplesPerFrame);
  auto made =
      std::make_shared<const std::vector<float>>(log_mel(decode_audio(file_), padded, spec_.mel_bins));
  if (is_long()) {
    kept_mel_ = made;
    has_kept_mel_ = true;
  }
  return made;
}

PieceReader WhisperClip::stream_window(int seek) {
  const std::scoped_lock lock(mutex_);
  if (!stream_) stream_.emplace(file_, spec_.mel_bins, window_frames());
  return [clip = shared_from_this(), seek](int, std::span<float> values) {
    const std::scoped_lock reading(clip->mutex_);
    clip->stream_->read(seek, values);
  };
}

std::shared_ptr<const MediaItem> WhisperClip::window(int seek) {
  TENON_ASSERT(seek >= 0 && seek < mel_frames());
  const auto decode = [clip = shared_from_this(), seek]() -> PieceReader {
    if (clip->is_streamed()) return clip->stream_window(seek);
    return [clip, seek, whole = clip->mel()](int, std::span<float> values) {
      const size_t length = clip->window_frames();
      const size_t stride = clip->mel_frames();
      // The last window is filled with zeros, which is not what silence gives, as in transformers.
      std::ranges::fill(values, 0);
      for (int bin = 0; bin < clip->spec_.mel_bins; ++bin) {
        std::copy_n(whole->data() + bin * stride + seek, std::min(length, stride - seek),
                    &values[bin * length]);
      }
    };
  };
  const uint64_t decoding_bytes = header_.decoding_bytes + (is_long() ? 0 : mel_bytes());
  return std::make_shared<MediaItem>(
      MediaItem{.digest = digest_of({"whisper window", bytes_of(digest_), bytes_of(seek)}),
                .pieces = {{.length = window_frames()}},
                .decoding_bytes = has_kept_mel_ || is_streamed() ? 0 : decoding_bytes,
                .decode = decode});
}

}  // namespace tenon
