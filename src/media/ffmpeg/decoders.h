#pragma once

#include "media/ffmpeg/interface.h"

namespace tenon::ffmpeg {

// The members of Library.
VideoTrack* open_video(std::string_view file, const char* demuxer);
SoundTrack* open_sound(std::string_view file, const char* demuxer);
void decode_gif(std::string_view file, int width, int height, std::span<uint8_t> rgba);

}  // namespace tenon::ffmpeg
