#include "media/codecs/video_index.h"

#include <algorithm>
#include <cmath>
#include "media/codecs/ffmpeg.h"
#include "media/item.h"
#include "media/video.h"

namespace tenon {
namespace {

void check_size(const VideoIndex& index) {
  const ffmpeg::VideoFacts& facts = index.facts;
  if (facts.width <= 0 || facts.height <= 0)
    throw_damaged(index.container.name, "it does not give the size of its frames");
  if (int64_t{facts.width} * facts.height > kMaxFramePixels ||
      std::max(facts.width, facts.height) > kMaxImageSide) {
    throw MediaError("The video is {} x {}, but the limit is {} pixels a frame. Scale it down.", facts.width,
                     facts.height, kMaxFramePixels);
  }
}

// A file may round its times to milliseconds, so the rate that it states is better, unless it is plainly
// wrong.
double average_fps(const ffmpeg::VideoFacts& facts, const std::vector<int64_t>& times) {
  constexpr double kTolerance = 0.05;
  constexpr double kAssumed = 24;
  const double stated = facts.fps > 0 ? facts.fps : kAssumed;
  if (times.size() < 2 || facts.seconds_per_tick <= 0) return stated;
  const double seconds =
      (static_cast<double>(times.back()) - static_cast<double>(times.front())) * facts.seconds_per_tick;
  const double measured = static_cast<double>(times.size() - 1) / seconds;
  return seconds <= 0 || (facts.fps > 0 && std::abs(measured / stated - 1) < kTolerance) ? stated : measured;
}

void list_frames(ffmpeg::VideoTrack& track, VideoIndex& index) {
  std::vector<std::pair<int64_t, int>> keys;  // each one's time and packet
  bool has_times = true;
  for (int number = 0; const std::optional<ffmpeg::Packet> packet = track.next_packet(); ++number) {
    if (number == kMaxVideoFrames) {
      throw MediaError("The video has over {} frames, which is the limit. Cut it shorter.", kMaxVideoFrames);
    }
    has_times &= packet->time.has_value();
    index.largest_packet = std::max(index.largest_packet, packet->bytes);
    const int64_t time = packet->time.value_or(number);
    if (packet->is_key && (keys.empty() || time > keys.back().first)) keys.emplace_back(time, number);
    // What is shown before the first key frame needs frames that are gone.
    if (packet->is_shown && time >= keys.front().first) index.times.push_back(time);
  }
  std::ranges::sort(index.times);
  // VP8 gives a frame that is only a reference the time of its neighbour.
  if (has_times) index.times.erase(std::ranges::unique(index.times).begin(), index.times.end());
  index.frames = static_cast<int>(index.times.size());
  if (!has_times) {
    index.times.clear();
    return;
  }
  for (const auto& [time, packet] : keys) {
    const auto frame = std::ranges::lower_bound(index.times, time);
    if (frame != index.times.end() && *frame == time) {
      index.key_frames.push_back({static_cast<int>(frame - index.times.begin()), packet});
    }
  }
}

}  // namespace

VideoIndex::KeyFrame VideoIndex::key_frame_for(int frame) const {
  const auto next = std::ranges::upper_bound(key_frames, frame, {}, &KeyFrame::frame);
  return next == key_frames.begin() ? KeyFrame{} : *std::prev(next);
}

VideoIndex index_video(const std::shared_ptr<const std::string>& file) {
  VideoIndex index{.file = file, .container = video_container_of(*file)};
  with_media_errors(index.container, [&] {
    const std::unique_ptr<ffmpeg::VideoTrack> track = open_video_track(*file, index.container);
    list_frames(*track, index);
    index.facts = track->facts();
  });
  if (index.frames == 0) throw MediaError("The video has no frames.");
  check_size(index);
  index.fps = average_fps(index.facts, index.times);
  return index;
}

}  // namespace tenon
