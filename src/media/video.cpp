#include "media/video.h"

#include <algorithm>
#include "base/bytes.h"
#include "base/range.h"
#include "media/codecs/upright.h"
#include "media/codecs/video_index.h"
#include "media/item.h"

namespace tenon {
namespace {

void check_work(const VideoIndex& index, std::span<const int> sampled) {
  const int64_t pixels = int64_t{index.facts.width} * index.facts.height;
  if (index.frames * pixels > kMaxDecodedPixels) {
    throw MediaError(
        "The video has {} frames, but the limit at {} x {} is {}. Cut it shorter, or scale it down.",
        index.frames, index.facts.width, index.facts.height, kMaxDecodedPixels / pixels);
  }
  int previous = 0;
  for (const int frame : sampled) {
    const int run = frame - std::max(std::exchange(previous, frame), index.key_frame_for(frame).frame);
    if (run * pixels <= kMaxDecodedPixelsPerSample) continue;
    throw MediaError(
        "Frame {} of the video comes {} frames after a key frame or a sampled one, but the limit at {} x {} "
        "is {}. "
        "Sample more frames, or encode it with more key frames.",
        frame, run, index.facts.width, index.facts.height, kMaxDecodedPixelsPerSample / pixels);
  }
}

uint64_t decoding_bytes(const VideoIndex& index) {
  // FFmpeg has several copies of the latest packet.
  const uint64_t fixed = index.container.demuxer_bytes() + uint64_t{4} * index.largest_packet;
  // Converted, copied out, and turned.
  const uint64_t pictures = 3 * ImageSize{round_up(index.facts.width, 64), index.facts.height}.rgb_bytes();
  return fixed + pictures + index.facts.decoder_bytes;
}

}  // namespace

VideoFile::VideoFile(const std::shared_ptr<const std::string>& file)
    : index_(std::make_shared<const VideoIndex>(index_video(file))) {}

ImageSize VideoFile::size() const {
  const ffmpeg::VideoFacts& facts = index_->facts;
  return Orientation{.transpose = facts.turn.transpose}.upright({facts.width, facts.height});
}

int VideoFile::frames() const { return index_->frames; }

double VideoFile::fps() const { return index_->fps; }

uint64_t VideoFile::index_bytes() const {
  return index_->times.capacity() * sizeof(int64_t) +
         index_->key_frames.capacity() * sizeof(VideoIndex::KeyFrame);
}

VideoSource VideoFile::source(std::span<const int> sampled) const {
  check_work(*index_, sampled);
  return {digest_of({"file", *index_->file}),
          {size(), decoding_bytes(*index_)},
          [index = index_, frames = std::vector(sampled.begin(), sampled.end())] {
            return open_frames(index, frames);
          }};
}

}  // namespace tenon
