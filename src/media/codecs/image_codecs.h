#pragma once

#include <string_view>

#include "media/image.h"

// read_image_header and decode_image, for each format.
namespace tenon {

ImageHeader read_jpeg_header(std::string_view file);
Image decode_jpeg(std::string_view file);

ImageHeader read_png_header(std::string_view file);
Image decode_png(std::string_view file);

ImageHeader read_webp_header(std::string_view file);
Image decode_webp(std::string_view file);

ImageHeader read_gif_header(std::string_view file);
Image decode_gif(std::string_view file);

}  // namespace tenon
