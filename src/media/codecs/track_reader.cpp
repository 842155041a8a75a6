#include <algorithm>
#include "base/bytes.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/sound_reader.h"

namespace tenon {
namespace {

// A container's length is only roughly that of its sound, so `frames` is left to be counted.
class TrackReader final : public SoundReader {
 public:
  explicit TrackReader(std::string_view file) : container_(video_container_of(file)) {
    const ffmpeg::Library& library = ffmpeg_for("Sound in an MP4, M4A or WebM file");
    with_media_errors(container_, [&] {
      track_.reset(library.open_sound(file, container_.demuxer));
      block_ = track_->next_block();
    });
    if (block_.samples.empty()) throw MediaError("The audio holds no samples.");
    format_name = container_.name;
    rate = block_.rate;
    channels = block_.channels;
  }

  int64_t read(std::span<float> samples) override {
    if (block_.samples.empty()) block_ = with_media_errors(container_, [&] { return track_->next_block(); });
    // FFmpeg has several copies of the latest packet.
    extra_bytes = container_.demuxer_bytes() + uint64_t{4} * track_->largest_packet();
    if (block_.samples.empty()) return 0;
    if (block_.rate != rate || block_.channels != channels)
      throw_damaged(format_name, "its rate or channels change midway");
    const size_t count = std::min(samples.size(), block_.samples.size());
    std::ranges::copy(block_.samples.first(count), samples.begin());
    block_.samples = block_.samples.subspan(count);
    return static_cast<int64_t>(count) / channels;
  }

 private:
  Container container_;
  std::unique_ptr<ffmpeg::SoundTrack> track_;
  ffmpeg::SoundBlock block_;  // what is left of the last
};

}  // namespace

std::unique_ptr<SoundReader> open_sound_track(std::string_view file) {
  return std::make_unique<TrackReader>(file);
}

}  // namespace tenon
