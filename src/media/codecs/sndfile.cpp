#include <sndfile.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <string>

#include "media/codecs/sound_reader.h"
#include "media/item.h"

namespace tenon {
namespace {

// The file as libsndfile sees it: `mended` takes the place of its first bytes.
struct Bytes {
  std::string_view file;
  std::string mended;
  sf_count_t position = 0;

  static sf_count_t length(void* self) { return std::ssize(static_cast<Bytes*>(self)->file); }
  static sf_count_t tell(void* self) { return static_cast<Bytes*>(self)->position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_CUR ? tell(self) : whence == SEEK_END ? length(self) : 0;
    if (offset < -origin || offset > SF_COUNT_MAX - origin) return -1;
    return static_cast<Bytes*>(self)->position = origin + offset;
  }

  static sf_count_t read(void* out, sf_count_t count, void* self) {
    auto& [file, mended, position] = *static_cast<Bytes*>(self);
    if (count <= 0 || position >= std::ssize(file)) return 0;
    const auto copied = static_cast<sf_count_t>(file.copy(static_cast<char*>(out), count, position));
    if (position < std::ssize(mended)) mended.copy(static_cast<char*>(out), count, position);
    position += copied;
    return copied;
  }
};

class SndfileReader final : public SoundReader {
 public:
  SndfileReader(std::string_view name, Bytes bytes) : bytes_(std::move(bytes)) {
    format_name = name;
    SF_VIRTUAL_IO calls{Bytes::length, Bytes::seek, Bytes::read, nullptr, Bytes::tell};
    SF_INFO info{};
    // Opening writes to globals of the library, the error code among them.
    static std::mutex opening;
    const std::lock_guard lock(opening);
    handle_.reset(sf_open_virtual(&calls, SFM_READ, &info, &bytes_));
    if (!handle_) throw_damaged(format_name, sf_error_number(sf_error(nullptr)));
    rate = info.samplerate;
    channels = info.channels;
    if (info.frames != SF_COUNT_MAX) frames = info.frames;
  }

  int64_t read(std::span<float> samples) override {
    const int64_t count = sf_readf_float(handle_.get(), samples.data(), std::ssize(samples) / channels);
    // A tag after FLAC's last frame is reported as an error too.
    frames_read_ += count;
    if (const int error = sf_error(handle_.get()); error != SF_ERR_NO_ERROR && frames_read_ != frames) {
      throw_damaged(format_name, sf_error_number(error));
    }
    return count;
  }

 private:
  Bytes bytes_;
  std::unique_ptr<SNDFILE, decltype(&sf_close)> handle_{nullptr, sf_close};
  int64_t frames_read_ = 0;
};

void write_length(std::string& header, size_t offset, size_t length) {
  for (size_t i = 0; i < 4; ++i) header[offset + i] = static_cast<char>(length >> (8 * i));
}

// A program that writes to a pipe cannot go back to fill in the length, and leaves zero or something huge.
bool is_unknown_length(size_t length, std::string_view rest) {
  constexpr size_t kHuge = 0x3fff0000;
  return length == 0 ? !rest.starts_with("LIST") : length >= kHuge && length > rest.size();
}

std::unique_ptr<SoundReader> open_wav(std::string_view file) {
  constexpr uint32_t kMp3Coding = 0x55;
  uint32_t coding = 0;
  for (size_t at = 12; at + 8 <= file.size();) {
    const std::string_view name = file.substr(at, 4);
    const size_t length = little_endian(file.substr(at + 4, 4));
    const std::string_view rest = file.substr(at + 8);
    if (name == "fmt ") coding = little_endian(rest.substr(0, 2));
    if (name != "data") {
      at += 8 + length + length % 2;
      continue;
    }
    const bool runs_to_end = is_unknown_length(length, rest);
    if (!runs_to_end && length > rest.size()) {
      throw_damaged("WAV", fmt::format("it holds {} of its {} bytes of sound", rest.size(), length));
    }
    if (coding == kMp3Coding) return open_mp3(runs_to_end ? rest : rest.substr(0, length));
    Bytes bytes{file};
    if (runs_to_end && file.starts_with("RIFF")) {
      bytes.mended = file.substr(0, at + 8);
      write_length(bytes.mended, 4, file.size() - 8);
      write_length(bytes.mended, at + 4, rest.size());
    }
    return std::make_unique<SndfileReader>("WAV", std::move(bytes));
  }
  throw_damaged("WAV", "it has no data chunk");
}

}  // namespace

std::unique_ptr<SoundReader> open_sndfile(std::string_view file, AudioFormat format) {
  if (format == AudioFormat::kWav) return open_wav(file);
  if (format == AudioFormat::kOgg) check_ogg_pages(file);
  return std::make_unique<SndfileReader>(format == AudioFormat::kOgg ? "Ogg" : "FLAC", Bytes{file});
}

}  // namespace tenon
