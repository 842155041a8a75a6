#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>

// What Tenon asks of FFmpeg. The plug-in is all that includes FFmpeg's headers, and it includes only this of
// Tenon's.
namespace tenon::ffmpeg {

constexpr int kInterfaceVersion = 3;

// The file is damaged. The text completes "the data is damaged:".
class __attribute__((visibility("default"))) Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The file holds something that is not read. The text is a sentence.
class __attribute__((visibility("default"))) Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct VideoFacts {
  // From stored pixels to upright ones: mirrored first, and then transposed.
  struct Turn {
    bool mirror_x = false;
    bool mirror_y = false;
    bool transpose = false;
  };

  int width = 0;  // as stored
  int height = 0;
  Turn turn;
  double fps = 0;  // 0 if the file does not say
  double seconds_per_tick = 0;
  uint64_t decoder_bytes = 0;  // the most that the decoder holds
};

struct Packet {
  std::optional<int64_t> time;  // at which it is shown, in ticks
  bool is_key = false;
  bool is_shown = true;
  int bytes = 0;
};

struct Received {
  bool has_frame = false;
  bool has_ended = false;  // with neither, the decoder wants a packet
  int64_t time = 0;
};

// The pictures of one file. It starts no thread. Every method may throw Failure or Refusal.
class VideoTrack {
 public:
  VideoTrack() = default;
  virtual ~VideoTrack() = default;
  VideoTrack(const VideoTrack&) = delete;
  VideoTrack& operator=(const VideoTrack&) = delete;

  // Once a packet has been read.
  virtual VideoFacts facts() const = 0;
  // The first is a key frame. Empty at the end of the file.
  virtual std::optional<Packet> next_packet() = 0;
  // Gives the decoder the last packet, or the end. If `may_skip`, it decodes only what other frames need.
  virtual void send_packet(bool may_skip) = 0;
  // The track holds the frame until another comes.
  virtual Received receive_frame() = 0;
  // Forgets the packets that were sent.
  virtual void reset_decoder() = 0;
  // The held frame as rows of red, green and blue, of the size in facts().
  virtual void copy_frame(std::span<uint8_t> rgb) = 0;
};

struct SoundBlock {
  int rate = 0;
  int channels = 0;
  std::span<const float> samples;  // each moment's channels together
};

// The sound of one file. It starts no thread.
class SoundTrack {
 public:
  SoundTrack() = default;
  virtual ~SoundTrack() = default;
  SoundTrack(const SoundTrack&) = delete;
  SoundTrack& operator=(const SoundTrack&) = delete;

  // It lasts until the next call, and has no samples only at the end. Throws Failure or Refusal.
  virtual SoundBlock next_block() = 0;
  // In bytes, of those read so far.
  virtual int largest_packet() const = 0;
};

struct Library {
  const char* version;
  // `file` must outlive the track, which the caller deletes. `demuxer` is FFmpeg's name for its format.
  VideoTrack* (*open_video)(std::string_view file, const char* demuxer);
  SoundTrack* (*open_sound)(std::string_view file, const char* demuxer);
  // The first frame of a GIF whose canvas has this size, as rows of red, green, blue and alpha.
  void (*decode_gif)(std::string_view file, int width, int height, std::span<uint8_t> rgba);
};

}  // namespace tenon::ffmpeg

// Null if the plug-in has another version of this interface.
extern "C" __attribute__((visibility("default"))) const tenon::ffmpeg::Library* tenon_ffmpeg(
    int interface_version);
