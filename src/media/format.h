#pragma once

#include <cstdint>
#include <string_view>

namespace tenon {

enum class ImageFormat : uint8_t { kJpeg, kPng, kWebp, kGif };
enum class AudioFormat : uint8_t { kWav, kFlac, kMp3, kOgg, kContainer };

// A kind of file that FFmpeg takes apart. No other demuxer is ever opened.
struct Container {
  std::string_view name;
  const char* demuxer = nullptr;
  uint64_t listed_packets = 0;  // in the index that FFmpeg keeps of all its streams

  // FFmpeg's own tables, and that index.
  uint64_t demuxer_bytes() const { return (uint64_t{16} << 20) + 64 * listed_packets; }
};

// The first bytes decide. Anything else is a MediaError that says what the data is and what is accepted.
ImageFormat image_format_of(std::string_view file);
AudioFormat audio_format_of(std::string_view file);
Container video_container_of(std::string_view file);

// What follows the ID3 tags, if there are any.
std::string_view without_id3(std::string_view file);

[[noreturn]] void throw_damaged(std::string_view format, std::string_view reason);

// Unsigned integers of up to four bytes.
uint32_t big_endian(std::string_view bytes);
uint32_t little_endian(std::string_view bytes);

}  // namespace tenon
