#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>
#include "media/ffmpeg/interface.h"
#include "media/format.h"
#include "media/source.h"

namespace tenon {

// Where a file's frames are. Frames are counted in the order in which they are shown.
struct VideoIndex {
  struct KeyFrame {
    int frame = 0;
    int packet = 0;
  };

  std::shared_ptr<const std::string> file;
  Container container;
  ffmpeg::VideoFacts facts;
  int frames = 0;
  double fps = 0;
  int largest_packet = 0;  // in bytes
  // Each frame's. Both are empty if the file does not give times, and frames must be counted as they come.
  std::vector<int64_t> times;
  std::vector<KeyFrame> key_frames;

  // The last one that is not after `frame`, or else the start.
  KeyFrame key_frame_for(int frame) const;
};

// Reads every packet. Throws MediaError.
VideoIndex index_video(const std::shared_ptr<const std::string>& file);

// It is quickest if it is asked for the `sampled` frames in their order. It throws MediaError.
FrameReader open_frames(std::shared_ptr<const VideoIndex> index, const std::vector<int>& sampled);

}  // namespace tenon
