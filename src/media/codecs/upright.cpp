#include "media/codecs/upright.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <new>
#include <string>

namespace tenon {

Orientation Orientation::from_exif(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr size_t kLongest = 0xfffe;  // libexif looks no further
  constexpr std::array<Orientation, 8> kByTag{{{false, false, false},
                                               {true, false, false},
                                               {true, true, false},
                                               {false, true, false},
                                               {false, false, true},
                                               {false, true, true},
                                               {true, true, true},
                                               {true, false, true}}};
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  if (exif.empty()) return {};
  const std::string block = std::string(kPrefix).append(exif.substr(0, kLongest));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()),
                      static_cast<unsigned>(block.size()));

  // The other directories describe the thumbnail.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return {};
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t tag = 0;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) tag = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) tag = exif_get_long(entry->data, order);
  return tag >= 1 && tag <= kByTag.size() ? kByTag[tag - 1] : Orientation{};
}

UprightImage::UprightImage(ImageSize stored, Orientation orientation)
    : stored_(stored),
      orientation_(orientation),
      image_{orientation.upright(stored), std::vector<uint8_t>(stored.rgb_bytes())} {}

void UprightImage::put_rows(int first, int count, const uint8_t* rgb) {
  const auto [mirror_x, mirror_y, transpose] = orientation_;
  const ptrdiff_t width = stored_.width;
  const auto stride = static_cast<ptrdiff_t>(image_.stride());
  // How far one step right, and one step down, in the stored image move in the upright one.
  const ptrdiff_t right = (transpose ? stride : 3) * (mirror_x ? -1 : 1);
  const ptrdiff_t down = (transpose ? 3 : stride) * (mirror_y ? -1 : 1);
  uint8_t* corner = image_.rgb.data() + (mirror_x ? (1 - width) * right : 0) +
                    (first - (mirror_y ? stored_.height - 1 : 0)) * down;

  if (!mirror_x && !transpose) {
    for (int y = 0; y < count; ++y) std::memcpy(corner + y * down, rgb + 3 * width * y, 3 * width);
    return;
  }
  for (int top = 0; top < count; top += kStripRows) {
    const int bottom = std::min(count, top + kStripRows);
    for (ptrdiff_t x = 0; x < width; ++x) {
      for (int y = top; y < bottom; ++y)
        std::memcpy(corner + y * down + x * right, rgb + 3 * (width * y + x), 3);
    }
  }
}

void flatten_on_white(std::span<uint8_t> pixels) {
  for (size_t i = 0; i < pixels.size() / 4; ++i) {
    const unsigned alpha = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) {
      pixels[3 * i + c] = static_cast<uint8_t>((pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
  }
}

}  // namespace tenon
