#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "base/bytes.h"
#include "media/codecs/image_codecs.h"
#include "media/codecs/upright.h"
#include "media/format.h"

namespace tenon {
namespace {

// The only frame, or an animation's first, which may cover just a part of the canvas.
struct FirstFrame {
  ImageSize canvas;
  Orientation orientation;
  WebPData data{};  // inside the file
  int left = 0;
  int top = 0;
  bool has_lossless_plane = false;  // colour or alpha
};

FirstFrame first_frame_of(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  WebPBitstreamFeatures features{};
  if (!chunks || WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0 ||
      WebPGetFeatures(frame.fragment.bytes, frame.fragment.size, &features) != VP8_STATUS_OK) {
    throw_damaged("WebP", "it holds no whole frame");
  }
  constexpr int kLossy = 1;
  FirstFrame first{.canvas = checked_image_size(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                                                WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT)),
                   .data = frame.fragment,
                   .left = frame.x_offset,
                   .top = frame.y_offset,
                   .has_lossless_plane = features.format != kLossy || frame.has_alpha != 0};
  WebPDemuxReleaseIterator(&frame);
  if (first.left + features.width > first.canvas.width || first.top + features.height > first.canvas.height) {
    throw_damaged("WebP", "its frame lies outside its canvas");
  }
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    first.orientation =
        Orientation::from_exif({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return first;
}

}  // namespace

ImageHeader read_webp_header(std::string_view file) {
  const FirstFrame frame = first_frame_of(file);
  const uint64_t pixels = frame.canvas.pixels();
  // Lossless coding keeps 4 bytes a pixel, an alpha plane and three small images. It also keeps a set of
  // Huffman tables for each kind of region, of which libwebp's encoder makes at most 2600.
  const uint64_t lossless = 6 * pixels + std::min<uint64_t>(2600, pixels / 16 + 1) * 21'000;
  const uint64_t beside_rgba = frame.has_lossless_plane ? lossless : frame.canvas.rgb_bytes();
  return {frame.orientation.upright(frame.canvas), 4 * pixels + beside_rgba + 4 * kMiB};
}

Image decode_webp(std::string_view file) {
  const FirstFrame frame = first_frame_of(file);
  std::vector<uint8_t> rgba(4 * frame.canvas.pixels());
  const int stride = 4 * frame.canvas.width;
  const auto place = std::span(rgba).subspan(size_t{1} * frame.top * stride + size_t{4} * frame.left);
  if (WebPDecodeRGBAInto(frame.data.bytes, frame.data.size, place.data(), place.size(), stride) == nullptr) {
    throw_damaged("WebP", "its pixels cannot be decoded");
  }
  flatten_on_white(rgba);
  UprightImage image(frame.canvas, frame.orientation);
  image.put_rows(0, frame.canvas.height, rgba.data());
  return image.take();
}

}  // namespace tenon
