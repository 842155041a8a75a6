#include <mpg123.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>

#include "media/codecs/sound_reader.h"
#include "media/item.h"

namespace tenon {
namespace {

// libsndfile reads MP3 with this same library, but lets it print, and stops at a length that it only guesses
// for a file of varying bit rate with no Xing header.
class Mp3Reader final : public SoundReader {
 public:
  explicit Mp3Reader(std::string_view file)
      : file_(file), handle_(mpg123_new(nullptr, nullptr), mpg123_delete) {
    if (!handle_) throw std::bad_alloc();
    format_name = "MP3";
    mpg123_handle* handle = handle_.get();
    check(mpg123_param(handle, MPG123_FLAGS,
                       MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0));
    check(mpg123_replace_reader_handle(handle, read_bytes, seek, nullptr));
    check(mpg123_open_handle(handle, this));
    read_format(rate, channels);

    long encoder_delay = -1;
    mpg123_getstate(handle, MPG123_ENC_DELAY, &encoder_delay, nullptr);
    const bool states_length = encoder_delay >= 0;
    const int64_t stated = mpg123_length(handle);
    check(mpg123_scan(handle));
    frames = mpg123_length(handle);
    // Encoders disagree on whether the header's own frame counts.
    if (states_length && *frames + 2 * int64_t{mpg123_spf(handle)} < stated) {
      throw_damaged(format_name, fmt::format("it holds {} of its {} samples", *frames, stated));
    }
  }

  int64_t read(std::span<float> samples) override {
    size_t bytes = 0;
    int status = MPG123_NEW_FORMAT;
    while (bytes == 0 && status == MPG123_NEW_FORMAT) {
      status = mpg123_read(handle_.get(), samples.data(), samples.size_bytes(), &bytes);
      if (status == MPG123_NEW_FORMAT) check_same_format();
    }
    if (bytes == 0 && status != MPG123_DONE) check(status);
    return static_cast<int64_t>(bytes / sizeof(float) / channels);
  }

 private:
  void check(int status) const {
    if (status == MPG123_OK) return;
    throw_damaged(format_name,
                  status == MPG123_ERR ? mpg123_strerror(handle_.get()) : "it holds no whole frame");
  }

  void read_format(int& found_rate, int& found_channels) const {
    long hertz = 0;
    int encoding = 0;
    check(mpg123_getformat(handle_.get(), &hertz, &found_channels, &encoding));
    TENON_ASSERT(encoding == MPG123_ENC_FLOAT_32);
    found_rate = static_cast<int>(hertz);
  }

  void check_same_format() const {
    int new_rate = 0;
    int new_channels = 0;
    read_format(new_rate, new_channels);
    if (new_rate != rate || new_channels != channels)
      throw_damaged(format_name, "its rate or channels change midway");
  }

  static mpg123_ssize_t read_bytes(void* self, void* out, size_t count) {
    auto& reader = *static_cast<Mp3Reader*>(self);
    const size_t copied = reader.file_.copy(static_cast<char*>(out), count, reader.position_);
    reader.position_ += copied;
    return static_cast<mpg123_ssize_t>(copied);
  }

  static off_t seek(void* self, off_t offset, int whence) {
    auto& reader = *static_cast<Mp3Reader*>(self);
    if (whence == SEEK_CUR) offset += static_cast<off_t>(reader.position_);
    if (whence == SEEK_END) offset += std::ssize(reader.file_);
    if (offset < 0) return -1;
    reader.position_ = std::min<size_t>(offset, reader.file_.size());
    return static_cast<off_t>(reader.position_);
  }

  std::string_view file_;
  size_t position_ = 0;
  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> handle_;
};

}  // namespace

std::unique_ptr<SoundReader> open_mp3(std::string_view file) { return std::make_unique<Mp3Reader>(file); }

}  // namespace tenon
