#include "media/source.h"

#include "media/item.h"

namespace tenon {

ImageSource ImageSource::of_file(const std::shared_ptr<const std::string>& file) {
  return {digest_of({"file", *file}), read_image_header(*file),
          [file] { return std::make_shared<const Image>(decode_image(*file)); }};
}

ImageSource ImageSource::of_pixels(std::vector<uint8_t> rgb, int width, int height) {
  const ImageSize size = checked_image_size(width, height);
  if (rgb.size() != size.rgb_bytes()) {
    throw MediaError("An RGB image of {} x {} has {} bytes, but {} were given.", width, height,
                     size.rgb_bytes(), rgb.size());
  }
  auto image = std::make_shared<const Image>(Image{size, std::move(rgb)});
  return {digest_of({"pixels", bytes_of(size), bytes_in(image->rgb)}), {size, size.rgb_bytes()}, [image] {
            return image;
          }};
}

}  // namespace tenon
