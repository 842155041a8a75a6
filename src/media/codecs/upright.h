#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "media/image.h"

// From the rows that a decoder gives to an upright RGB image.
namespace tenon {

// Decoders hand over this many rows at a time, so that a quarter turn writes whole cache lines.
constexpr int kStripRows = 32;

// How stored pixels map to upright ones: mirrored first, and then transposed.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  // `exif` may be empty or damaged, which means upright.
  static Orientation from_exif(std::string_view exif);

  ImageSize upright(ImageSize stored) const {
    return transpose ? ImageSize{stored.height, stored.width} : stored;
  }
};

class UprightImage {
 public:
  UprightImage(ImageSize stored, Orientation orientation);

  // `rgb` holds `count` stored rows, from row `first`.
  void put_rows(int first, int count, const uint8_t* rgb);
  Image take() { return std::move(image_); }

 private:
  ImageSize stored_;
  Orientation orientation_;
  Image image_;
};

// Turns RGBA into RGB, which then fills the first three quarters of `pixels`.
void flatten_on_white(std::span<uint8_t> pixels);

}  // namespace tenon
