#include "media/image.h"

#include "media/codecs/image_codecs.h"
#include "media/format.h"
#include "media/item.h"

namespace tenon {
namespace {

struct Codec {
  ImageHeader (*read_header)(std::string_view);
  Image (*decode)(std::string_view);
};

Codec codec_of(std::string_view file) {
  const ImageFormat format = image_format_of(file);
  if (format == ImageFormat::kJpeg) return {read_jpeg_header, decode_jpeg};
  if (format == ImageFormat::kPng) return {read_png_header, decode_png};
  if (format == ImageFormat::kGif) return {read_gif_header, decode_gif};
  return {read_webp_header, decode_webp};
}

}  // namespace

ImageSize checked_image_size(int64_t width, int64_t height) {
  if (width <= 0 || height <= 0)
    throw MediaError("The image is {} x {}, and so has no pixels.", width, height);
  if (width > kMaxImageSide || height > kMaxImageSide || width * height > kMaxImagePixels) {
    throw MediaError("The image is {} x {}, but the limit is {} pixels, and {} on a side. Scale it down.",
                     width, height, kMaxImagePixels, kMaxImageSide);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

ImageHeader read_image_header(std::string_view file) { return codec_of(file).read_header(file); }

Image decode_image(std::string_view file) { return codec_of(file).decode(file); }

}  // namespace tenon
