#pragma once

extern "C" {
#include <libavformat/avformat.h>
}

#include <string_view>

#include "media/ffmpeg/calls.h"

namespace tenon::ffmpeg {

// The packets of one stream of a file in memory. FFmpeg can open nothing else through it, and decodes
// nothing.
class Demuxer {
 public:
  // Takes the file's main stream of this type. `file` must outlive it.
  Demuxer(std::string_view file, const char* format, AVMediaType type);
  ~Demuxer() = default;
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  AVStream& stream() const { return *stream_; }
  // Null at the end. It lasts until the next call.
  AVPacket* next_packet();

 private:
  static int read(void* self, uint8_t* buffer, int size);
  static int64_t seek(void* self, int64_t offset, int whence);
  static void free_input(AVIOContext** input);

  void choose_stream(AVMediaType type);

  std::string_view file_;
  int64_t position_ = 0;
  int64_t packet_bytes_ = 0;
  Owned<AVIOContext, free_input> input_;
  Owned<AVFormatContext, avformat_close_input> format_;
  Owned<AVPacket, av_packet_free> packet_{allocated(av_packet_alloc())};
  AVStream* stream_ = nullptr;
};

}  // namespace tenon::ffmpeg
