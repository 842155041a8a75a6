#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "media/format.h"

namespace tenon {

// A sound file, read from start to end. A frame is one sample of each channel. Throws MediaError.
class SoundReader {
 public:
  SoundReader() = default;
  virtual ~SoundReader() = default;
  SoundReader(const SoundReader&) = delete;
  SoundReader& operator=(const SoundReader&) = delete;

  // Fills `samples` with whole frames and gives their count, which is 0 only at the end.
  virtual int64_t read(std::span<float> samples) = 0;

  std::string_view format_name;
  int rate = 0;
  int channels = 0;
  std::optional<int64_t> frames;  // unknown if the file was written to a pipe
  uint64_t extra_bytes = 0;       // the most that it has held beyond a plain decoder's tables
};

// `file` must outlive the reader.
std::unique_ptr<SoundReader> open_mp3(std::string_view file);
// The sound of an MP4, M4A or WebM file, with or without pictures.
std::unique_ptr<SoundReader> open_sound_track(std::string_view file);
std::unique_ptr<SoundReader> open_sndfile(std::string_view file, AudioFormat format);

// libsndfile stops without a word at a broken page, and at the end of the first of several streams.
void check_ogg_pages(std::string_view file);

}  // namespace tenon
