#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <new>

#include "base/bytes.h"
#include "media/codecs/image_codecs.h"
#include "media/codecs/upright.h"
#include "media/format.h"

namespace tenon {
namespace {

struct Outline {
  ImageSize stored;
  Orientation orientation;
  int strip_rows = 0;
};

// libpng would have to inflate the whole image to reach an eXIf chunk that follows it.
Outline outline_of(std::string_view file) {
  constexpr size_t kSignature = 8;
  constexpr size_t kFraming = 12;  // length, name and checksum
  constexpr size_t kHeaderLength = 13;
  std::string_view rest = file.substr(kSignature);
  if (rest.size() < kFraming + kHeaderLength || rest.substr(4, 4) != "IHDR")
    throw_damaged("PNG", "it has no header");
  const std::string_view header = rest.substr(8, kHeaderLength);
  const ImageSize stored =
      checked_image_size(big_endian(header.substr(0, 4)), big_endian(header.substr(4, 4)));
  // No row of an interlaced image is whole before the last passes.
  const bool interlaced = header.back() != PNG_INTERLACE_NONE;

  std::string_view exif;
  while (rest.size() >= kFraming && rest.substr(4, 4) != "IEND") {
    const size_t length = big_endian(rest.substr(0, 4));
    if (length > rest.size() - kFraming) throw_damaged("PNG", "it ends inside a chunk");
    if (rest.substr(4, 4) == "eXIf") exif = rest.substr(8, length);
    rest.remove_prefix(kFraming + length);
  }
  return {stored, Orientation::from_exif(exif),
          interlaced ? stored.height : std::min(kStripRows, stored.height)};
}

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Image decode(const Outline& outline) {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 1;
    guarded([&] {
      png_set_read_fn(png_, this, read);
      // Skips every ancillary chunk but tRNS: text and colour profiles may inflate to any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });

    UprightImage image(outline.stored, outline.orientation);
    const size_t stride = png_get_rowbytes(png_, info_);
    std::vector<uint8_t> strip(outline.strip_rows * stride);
    for (int top = 0; top < outline.stored.height; top += outline.strip_rows) {
      const int count = std::min(outline.strip_rows, outline.stored.height - top);
      guarded([&] {
        for (int i = 0; i < passes * count; ++i) png_read_row(png_, &strip[i % count * stride], nullptr);
      });
      if (png_get_channels(png_, info_) == 4) flatten_on_white(std::span(strip).first(count * stride));
      image.put_rows(top, count, strip.data());
    }
    return image.take();
  }

 private:
  // The library reports errors by a long jump, so `calls` must own nothing that has a destructor.
  template <typename Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) throw_damaged("PNG", message_.data());
    calls();
  }

  [[noreturn]] static void fail(png_structp png, const char* message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it ends early");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

ImageHeader read_png_header(std::string_view file) {
  const auto [stored, orientation, strip_rows] = outline_of(file);
  // The library keeps two rows of up to 8 bytes a pixel.
  const uint64_t rows = (uint64_t{4} * strip_rows + 16) * stored.width;
  return {orientation.upright(stored), stored.rgb_bytes() + rows + kMiB};
}

Image decode_png(std::string_view file) { return PngReader(file).decode(outline_of(file)); }

}  // namespace tenon
