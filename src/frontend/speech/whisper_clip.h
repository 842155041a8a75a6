#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <optional>
#include "frontend/host_pool.h"
#include "media/audio.h"
#include "media/item.h"
#include "media/mel.h"

namespace tenon {

// A sound file as Whisper hears it: one spectrogram, since that is scaled by the loudest moment of the whole
// file, from which windows are cut. It is made only when the engine first needs a window. Of a recording of
// more than a few minutes, only the window is held.
class WhisperClip : public std::enable_shared_from_this<WhisperClip> {
 public:
  // Reads the header alone. The engine may hold a window after its request has gone, so the clip keeps alive
  // the lease that counts it. Throws MediaError.
  WhisperClip(std::string file, MediaSpec spec, std::shared_ptr<const WorkLease> lease);

  int64_t samples() const { return header_.samples; }
  // Of the sound itself. A short clip's spectrogram goes on with silence to fill one window.
  int frames() const;
  int window_frames() const { return spec_.max_frames; }
  bool is_long() const { return frames() > window_frames(); }
  // How many of the encoder's rows hold sound, in the window that begins at frame `seek`.
  int sounding_keys(int seek) const;

  // The most that it holds between windows.
  uint64_t held_bytes() const;

  // The window that begins at frame `seek`.
  std::shared_ptr<const MediaItem> window(int seek);

 private:
  using Mel = std::shared_ptr<const std::vector<float>>;

  int mel_frames() const;
  uint64_t mel_bytes() const;
  uint64_t stream_bytes() const { return MelStream::held_bytes(header_, window_frames()); }
  bool is_streamed() const { return is_long() && stream_bytes() < mel_bytes(); }
  Mel mel();
  PieceReader stream_window(int seek);

  const std::shared_ptr<const WorkLease> lease_;  // first, so that it is given back last
  const std::string file_;
  const MediaSpec spec_;
  const AudioHeader header_;
  const Digest digest_;

  std::mutex mutex_;  // held while decoding, so only media threads take it
  Mel kept_mel_;      // of a long clip only: a short one is seldom needed twice
  std::atomic<bool> has_kept_mel_ = false;
  std::optional<MelStream> stream_;
};

}  // namespace tenon
