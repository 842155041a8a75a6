#pragma once

#include <cstdint>
#include <string_view>

namespace tenon {

// How many samples FFmpeg would list for all tracks of an MP4 file, at most. A few bytes can declare
// billions, and FFmpeg allocates for each as it opens the file. Throws MediaError if they are too many, or
// the file is cut short.
uint64_t count_mp4_samples(std::string_view file);

}  // namespace tenon
