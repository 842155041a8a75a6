#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tenon {

constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
constexpr int kMaxImageSide = 1 << 18;

struct ImageSize {
  int width = 0;
  int height = 0;

  size_t pixels() const { return size_t{1} * width * height; }
  size_t rgb_bytes() const { return 3 * pixels(); }
  bool operator==(const ImageSize&) const = default;
};

// Rows of red, green and blue, with nothing between them.
struct Image {
  ImageSize size;
  std::vector<uint8_t> rgb;

  size_t stride() const { return size_t{3} * size.width; }
  const uint8_t* row(int y) const { return rgb.data() + y * stride(); }
  uint8_t* row(int y) { return rgb.data() + y * stride(); }
};

struct ImageHeader {
  ImageSize size;               // upright, as decode_image gives it
  uint64_t decoding_bytes = 0;  // the most that it holds at once, its result included
};

// Throws MediaError if an image of this size is empty or over the limits.
ImageSize checked_image_size(int64_t width, int64_t height);

// Finds the format from the bytes and checks the limits, without decoding. Throws MediaError.
ImageHeader read_image_header(std::string_view file);

// Turned upright by its EXIF orientation, and flattened on white. Throws MediaError.
Image decode_image(std::string_view file);

}  // namespace tenon
