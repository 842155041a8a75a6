#include "media/format.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "media/codecs/matroska.h"
#include "media/codecs/mp4.h"
#include "media/item.h"
#include "media/video.h"

namespace tenon {
namespace {

using namespace std::string_view_literals;

// In a pattern, '?' stands for any byte.
bool matches(std::string_view file, std::string_view pattern) {
  return file.size() >= pattern.size() &&
         std::equal(pattern.begin(), pattern.end(), file.begin(),
                    [](char wanted, char found) { return wanted == '?' || wanted == found; });
}

std::optional<ImageFormat> find_image_format(std::string_view file) {
  if (matches(file, "\xff\xd8\xff")) return ImageFormat::kJpeg;
  if (matches(file, "\x89PNG\r\n\x1a\n")) return ImageFormat::kPng;
  if (matches(file, "RIFF????WEBP")) return ImageFormat::kWebp;
  if (matches(file, "GIF87a") || matches(file, "GIF89a")) return ImageFormat::kGif;
  return std::nullopt;
}

// Eleven set bits, and no reserved version, layer, bit rate or sample rate.
bool is_mpeg_frame(std::string_view data) {
  if (data.size() < 4) return false;
  const uint32_t header = big_endian(data.substr(0, 4));
  return header >> 21 == 0x7ff && (header >> 19 & 3) != 1 && (header >> 17 & 3) != 0 &&
         (header >> 12 & 15) != 15 && (header >> 10 & 3) != 3;
}

std::optional<AudioFormat> find_audio_format(std::string_view file) {
  std::string_view data = without_id3(file);
  if (matches(data, "RIFF????WAVE") || matches(data, "RF64????WAVE")) return AudioFormat::kWav;
  if (matches(data, "fLaC")) return AudioFormat::kFlac;
  if (matches(data, "OggS")) return AudioFormat::kOgg;
  // Taggers leave zeros between the tag and the first frame.
  if (data.size() < file.size()) data.remove_prefix(std::min(data.find_first_not_of('\0'), data.size()));
  if (is_mpeg_frame(data)) return AudioFormat::kMp3;
  return std::nullopt;
}

bool is_matroska(std::string_view file) { return matches(file, "\x1a\x45\xdf\xa3"); }

bool is_mp4(std::string_view file) {
  // QuickTime's older files have no `ftyp`. Images that share MP4's boxes have one of the next three.
  const auto matches_any = [&](std::initializer_list<std::string_view> patterns) {
    return std::ranges::any_of(patterns, [&](std::string_view pattern) { return matches(file, pattern); });
  };
  return matches_any({"????ftyp", "????moov", "????mdat", "????wide", "????free"}) &&
         !matches_any({"????ftyphei", "????ftypmif1", "????ftypavi"});
}

struct Signature {
  std::string_view pattern;
  std::string_view name;
};

constexpr auto kUnread = std::to_array<Signature>({

    {"BM????\0\0\0\0"sv, "a BMP image"},
    {"II*\0"sv, "a TIFF image"},
    {"MM\0*"sv, "a TIFF image"},
    {"????ftyphei", "a HEIC image"},
    {"????ftypmif1", "a HEIC or AVIF image"},
    {"????ftypavi", "an AVIF image"},
    {"????ftyp", "an MP4 or M4A file"},
    {"????jP  ", "a JPEG 2000 image"},
    {"????JXL ", "a JPEG XL image"},
    {"\xff\x0a", "a JPEG XL image"},
    {"%PDF", "a PDF document"},
    {"\x1a\x45\xdf\xa3", "a WebM or Matroska file"},
    {"RIFF????AVI ", "an AVI video"},
    {"FORM????AIF", "AIFF audio"},
    {"caff", "CAF audio"},
    {".snd", "AU audio"},
    {"#!AMR", "AMR audio"},
    {"\xff\xf1", "AAC audio"},
    {"\xff\xf9", "AAC audio"},
    {"\x30\x26\xb2\x75", "a Windows Media file"},
    {"PK\x03\x04", "a ZIP archive"},
    {"\x1f\x8b", "a gzip archive"},
});

std::string_view describe(std::string_view file) {
  constexpr std::array kImages{"a JPEG image", "a PNG image", "a WebP image", "a GIF image"};
  constexpr std::array kSounds{"WAV audio", "FLAC audio", "MP3 audio", "Ogg audio"};
  if (file.empty()) return "empty";
  if (const auto format = find_image_format(file)) return kImages[static_cast<size_t>(*format)];
  if (const auto format = find_audio_format(file)) return kSounds[static_cast<size_t>(*format)];
  for (const auto& [pattern, name] : kUnread) {
    if (matches(without_id3(file), pattern)) return name;
  }
  std::string text(file.substr(0, 512));
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const auto holds = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (holds("<html") || holds("<!doctype html")) return "an HTML page";
  if (holds("<svg")) return "an SVG drawing";
  if (holds("<?xml")) return "an XML document";
  return "in an unknown format";
}

}  // namespace

ImageFormat image_format_of(std::string_view file) {
  if (const auto format = find_image_format(file)) return *format;
  throw MediaError("The data is {}, but an image must be JPEG, PNG, WebP or GIF.", describe(file));
}

AudioFormat audio_format_of(std::string_view file) {
  if (const auto format = find_audio_format(file)) return *format;
  if (is_matroska(without_id3(file)) || is_mp4(without_id3(file))) return AudioFormat::kContainer;
  throw MediaError("The data is {}, but audio must be WAV, FLAC, MP3, Ogg, M4A, MP4 or WebM.",
                   describe(file));
}

Container video_container_of(std::string_view file) {
  // Matroska and AVI take about 16 bytes for each entry of an index.
  const uint64_t entries = std::min<uint64_t>(file.size() / 16, kMaxVideoFrames);
  if (is_matroska(file)) {
    check_matroska_headers(file);
    return {"WebM or Matroska", "matroska", entries};
  }
  if (matches(file, "RIFF????AVI ")) {
    if (little_endian(file.substr(4, 4)) > file.size() - 8)
      throw_damaged("AVI", "it is shorter than it states");
    return {"AVI", "avi", entries};
  }
  if (is_mp4(file)) {
    return {"MP4", "mov", count_mp4_samples(file)};
  }
  throw MediaError("The data is {}, but a video must be MP4, QuickTime, WebM, Matroska or AVI.",
                   describe(file));
}

std::string_view without_id3(std::string_view file) {
  constexpr size_t kHeader = 10;
  while (file.size() >= kHeader && file.starts_with("ID3")) {
    size_t length = 0;
    for (const char digit : file.substr(6, 4)) length = length << 7 | (digit & 0x7f);
    const bool has_footer = (file[5] & 0x10) != 0;
    file.remove_prefix(std::min(file.size(), length + (has_footer ? 2 : 1) * kHeader));
  }
  return file;
}

void throw_damaged(std::string_view format, std::string_view reason) {
  if (reason.ends_with('.')) reason.remove_suffix(1);
  throw MediaError("The {} data is damaged or cut short: {}.", format, reason);
}

uint32_t big_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

uint32_t little_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

}  // namespace tenon
