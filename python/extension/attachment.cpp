#include "extension/attachment.h"

#include <cstring>

#include "media/codecs/upright.h"
#include "media/image.h"

namespace tenon::python {
namespace {

std::vector<float> floats_in(const std::string& bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
  return values;
}

std::vector<uint8_t> rgb_of(const Attachment& image) {
  const std::string& bytes = *image.bytes;
  const size_t pixels = checked_image_size(image.width, image.height).pixels();
  const int channels = image.channels;
  TENON_ASSERT(channels >= 1 && channels <= 4 && bytes.size() == pixels * channels);
  if (channels == 3) return {bytes.begin(), bytes.end()};
  std::vector<uint8_t> rgba(4 * pixels);
  for (size_t i = 0; i < pixels; ++i) {
    const char* pixel = &bytes[i * channels];
    for (size_t colour = 0; colour < 3; ++colour) rgba[4 * i + colour] = pixel[channels == 4 ? colour : 0];
    rgba[4 * i + 3] = channels == 1 ? 255 : static_cast<uint8_t>(pixel[channels - 1]);
  }
  flatten_on_white(rgba);
  rgba.resize(3 * pixels);
  rgba.shrink_to_fit();
  return rgba;
}

uint64_t kept_bytes(const Attachment& one) {
  return one.form == Attachment::Form::kPixels ? uint64_t{3} * one.width * one.height : one.bytes->size();
}

}  // namespace

PreparedMedia Attachment::prepare(const MediaProcessor& processor,
                                  const std::function<void(uint64_t)>& keep) const {
  keep(kept_bytes(*this));
  if (form == Form::kFrames) {
    const auto source = [&](int index) {
      const Attachment& frame = frames[index];
      keep(kept_bytes(frame));
      if (frame.form == Form::kFile) return ImageSource::of_file(frame.bytes);
      if (frame.form != Form::kPixels) throw MediaError("A video's frames must be images of 8-bit pixels.");
      return ImageSource::of_pixels(rgb_of(frame), frame.width, frame.height);
    };
    return processor.from_frames({static_cast<int>(frames.size()), source}, *bytes);
  }
  if (form == Form::kFile && modality == "video") {
    PreparedMedia video = processor.from_video_file(bytes);
    keep(video.index_bytes);
    return video;
  }
  if (form == Form::kFile) return processor.from_file(bytes);
  if (form == Form::kPixels) return processor.from_pixels(rgb_of(*this), width, height);
  if (form == Form::kValues) return processor.from_values(floats_in(*bytes));
  return processor.from_samples(floats_in(*bytes), rate);
}

}  // namespace tenon::python
