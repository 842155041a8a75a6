#pragma once

#include <memory>
#include <string>
#include <string_view>
#include "media/ffmpeg/interface.h"
#include "media/format.h"
#include "media/item.h"

namespace tenon {

// The first call of any of these loads the plug-in, and FFmpeg with it.

// Its version, or why it cannot be loaded.
std::string describe_ffmpeg();

// Throws a MediaError that begins with `what` if FFmpeg cannot be loaded.
const ffmpeg::Library& ffmpeg_for(std::string_view what);

// `file` must outlive the track. Throws MediaError if FFmpeg cannot be loaded.
std::unique_ptr<ffmpeg::VideoTrack> open_video_track(std::string_view file, const Container& container);

// Turns what the plug-in throws into MediaError.
template <typename Action>
auto with_media_errors(const Container& container, const Action& action) {
  try {
    return action();
  } catch (const ffmpeg::Failure& failure) {
    throw_damaged(container.name, failure.what());
  } catch (const ffmpeg::Refusal& refusal) {
    throw MediaError("{}", refusal.what());
  }
}

}  // namespace tenon
