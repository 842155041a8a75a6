#include <utility>
#include "base/bytes.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/image_codecs.h"
#include "media/codecs/upright.h"
#include "media/format.h"

namespace tenon {
namespace {

struct FirstFrame {
  ImageSize canvas;
  std::string_view data;  // the file, up to the frame's end
};

// FFmpeg fills in a frame that is cut short, and crops one that leaves the canvas, without a word.
FirstFrame first_frame_of(std::string_view file) {
  std::string_view rest = file;
  const auto take = [&](size_t size) {
    if (rest.size() < size) throw_damaged("GIF", "it holds no whole frame");
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  };
  const auto number = [&](size_t size) { return little_endian(take(size)); };
  const auto skip_palette = [&](uint32_t flags) { take((flags & 0x80) != 0 ? size_t{6} << (flags & 7) : 0); };
  // After one byte, which is an extension's kind or the size of a frame's codes.
  const auto skip_blocks = [&] {
    take(1);
    while (const uint32_t size = number(1)) take(size);
  };

  take(6);
  const uint32_t width = number(2);
  const uint32_t height = number(2);
  const ImageSize canvas = checked_image_size(width, height);
  skip_palette(number(3) & 0xff);
  for (char mark = 0; (mark = take(1).front()) != ','; skip_blocks()) {
    if (mark != '!') throw_damaged("GIF", "it holds no whole frame");
  }
  const uint32_t left = number(2);
  const uint32_t top = number(2);
  if (left + number(2) > width || top + number(2) > height)
    throw_damaged("GIF", "its frame lies outside its canvas");
  skip_palette(number(1));
  skip_blocks();
  return {canvas, file.substr(0, file.size() - rest.size())};
}

}  // namespace

ImageHeader read_gif_header(std::string_view file) {
  const FirstFrame frame = first_frame_of(file);
  ffmpeg_for("A GIF image");
  // The decoder has a picture with padded rows, and may keep a second to restore the canvas from.
  const uint64_t padded = uint64_t{4} * (frame.canvas.width + 64) * (frame.canvas.height + 32);
  return {frame.canvas, 3 * padded + frame.data.size() + 4 * kMiB};
}

Image decode_gif(std::string_view file) {
  const FirstFrame frame = first_frame_of(file);
  std::vector<uint8_t> rgba(4 * frame.canvas.pixels());
  with_media_errors({.name = "GIF"}, [&] {
    ffmpeg_for("A GIF image").decode_gif(frame.data, frame.canvas.width, frame.canvas.height, rgba);
  });
  flatten_on_white(rgba);
  return {frame.canvas, {rgba.begin(), rgba.begin() + static_cast<ptrdiff_t>(frame.canvas.rgb_bytes())}};
}

}  // namespace tenon
