// Decodes the sampled frames of a video, and as few of the others as it can.

#include <algorithm>

#include "media/codecs/ffmpeg.h"
#include "media/codecs/upright.h"
#include "media/codecs/video_index.h"

namespace tenon {
namespace {

class VideoReader {
 public:
  VideoReader(std::shared_ptr<const VideoIndex> index, const std::vector<int>& sampled)
      : index_(std::move(index)), takes_shortcuts_(!index_->times.empty()) {
    for (const int frame : sampled) wanted_times_.push_back(time_of(frame));
  }

  std::shared_ptr<const Image> read(int frame) {
    return with_media_errors(index_->container, [&] {
      if (!takes_shortcuts_ || !try_shortcuts(frame)) decode_in_full(frame);
      return picture();
    });
  }

 private:
  int64_t time_of(int frame) const { return index_->times.empty() ? frame : index_->times[frame]; }

  void rewind() {
    track_.reset();
    track_ = open_video_track(*index_->file, index_->container);
    packets_ = 0;
    frames_ = 0;
    held_time_.reset();
    start_time_.reset();
  }

  // Jumps to key frames, and skips frames that nothing needs. A file may mark either wrongly, so if the very
  // frame does not come, all are decoded from now on. The pixels are then the same whatever was read before.
  bool try_shortcuts(int frame) {
    const int64_t time = time_of(frame);
    try {
      if (!track_ || held_time_ > time) rewind();
      if (const VideoIndex::KeyFrame key = index_->key_frame_for(frame); key.packet > packets_) {
        for (; packets_ < key.packet; ++packets_) track_->next_packet();
        track_->reset_decoder();
        start_time_ = time_of(key.frame);
      }
      while (held_time_ < time && advance()) {
      }
      if (held_time_ == time) return true;
    } catch (const ffmpeg::Failure&) {  // NOLINT(bugprone-empty-catch): if it is real, it comes again
    }
    takes_shortcuts_ = false;
    track_.reset();
    return false;
  }

  void decode_in_full(int frame) {
    if (!track_ || held_frame_ > frame) rewind();
    held_frame_ = frame;
    while (held_time_ < time_of(frame)) {
      if (advance()) continue;
      // Some encoders end with a packet that only repeats the frame before it.
      if (frame == index_->frames - 1 && frame > 0 && held_time_ == time_of(frame - 1)) return;
      throw ffmpeg::Failure(fmt::format("frame {} is missing", frame));
    }
  }

  // To the next frame that the decoder gives, if there is one.
  bool advance() {
    while (true) {
      const ffmpeg::Received received = track_->receive_frame();
      if (received.has_ended) return false;
      if (received.has_frame) {
        held_time_ = index_->times.empty() ? frames_++ : received.time;
        return true;
      }
      const std::optional<ffmpeg::Packet> packet = track_->next_packet();
      ++packets_;
      // What follows a key frame and is shown before it needs the frames that were jumped over.
      if (packet && packet->time < start_time_) continue;
      track_->send_packet(takes_shortcuts_ && packet &&
                          !std::ranges::binary_search(wanted_times_, packet->time));
    }
  }

  std::shared_ptr<const Image> picture() {
    const ImageSize size{index_->facts.width, index_->facts.height};
    const auto& [mirror_x, mirror_y, transpose] = index_->facts.turn;
    Image stored{size, std::vector<uint8_t>(size.rgb_bytes())};
    track_->copy_frame(stored.rgb);
    if (!mirror_x && !mirror_y && !transpose) return std::make_shared<const Image>(std::move(stored));
    UprightImage upright(size, {mirror_x, mirror_y, transpose});
    upright.put_rows(0, size.height, stored.rgb.data());
    return std::make_shared<const Image>(upright.take());
  }

  std::shared_ptr<const VideoIndex> index_;
  std::vector<int64_t> wanted_times_;
  bool takes_shortcuts_;
  std::unique_ptr<ffmpeg::VideoTrack> track_;
  int packets_ = 0;  // that have been read
  int frames_ = 0;   // that have been counted
  int held_frame_ = 0;
  std::optional<int64_t> held_time_;   // of the frame that the track holds
  std::optional<int64_t> start_time_;  // of the key frame that was last jumped to
};

}  // namespace

FrameReader open_frames(std::shared_ptr<const VideoIndex> index, const std::vector<int>& sampled) {
  return [reader = std::make_shared<VideoReader>(std::move(index), sampled)](int frame) {
    return reader->read(frame);
  };
}

}  // namespace tenon
