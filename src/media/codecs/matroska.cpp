#include "media/codecs/matroska.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include "base/bytes.h"
#include "media/item.h"

namespace tenon {

namespace {

constexpr uint64_t kMaxHeaderBytes = 256 * 1024;
constexpr uint64_t kMaxCueBytes = 2 * kMiB;
// What an entry counts for, whose content is only copied or passed over.
constexpr uint64_t kPlainEntryBytes = 16;

// An element of the top level, by its id and that of the entries which FFmpeg lists.
struct List {
  std::string_view id;
  std::string_view entry;
  bool is_copied = false;
};

constexpr List kTracks{"\x16\x54\xae\x6b", "\xae"};
constexpr List kTags{"\x12\x54\xc3\x67", "ss"};
constexpr List kChapters{"\x10\x43\xa7\x70", "\x45\xb9"};
constexpr List kSeekHead{"\x11\x4d\x9b\x74", "\x4d\xbb"};
constexpr List kAttachments{"\x19\x41\xa4\x69", "\x61\xa7", true};
constexpr List kCues{"\x1c\x53\xbb\x6b", "\xbb"};

// Ids and sizes give their own length by their leading zeros. Empty if there is none.
std::string_view take_number(std::string_view& bytes) {
  const size_t length = bytes.empty() ? 0 : std::countl_zero(static_cast<uint8_t>(bytes.front())) + 1;
  if (length > sizeof(uint64_t) || length > bytes.size()) return bytes = {};
  const std::string_view number = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return number;
}

// After an id. A size that is unknown or too large takes all that is left.
std::string_view take_content(std::string_view& bytes) {
  const std::string_view number = take_number(bytes);
  const uint64_t unknown = (uint64_t{1} << (7 * number.size())) - 1;
  uint64_t size = 0;
  for (const char byte : number) size = size << 8 | static_cast<uint8_t>(byte);
  const std::string_view content =
      bytes.substr(0, (size & unknown) == unknown ? bytes.size() : size & unknown);
  bytes.remove_prefix(content.size());
  return content;
}

// A file can point FFmpeg to an element anywhere, so this searches instead of following the structure.
template <typename Visit>
void for_each_element(std::string_view bytes, std::string_view id, const Visit& visit) {
  for (size_t at = bytes.find(id); at != std::string_view::npos; at = bytes.find(id, at + 1)) {
    std::string_view rest = bytes.substr(at + id.size());
    visit(take_content(rest));
  }
}

void check_codec_data(std::string_view track) {
  constexpr std::string_view kEncodings = "\x6d\x80";
  constexpr std::string_view kScope = "P2";
  constexpr uint8_t kOfCodecData = 2;
  if (track.find(kEncodings) == std::string_view::npos) return;
  for_each_element(track, kScope, [](std::string_view scope) {
    if (!scope.empty() && scope.size() <= sizeof(uint64_t) &&
        (static_cast<uint8_t>(scope.back()) & kOfCodecData) != 0)
      throw MediaError("The Matroska file has compressed codec data, which is not read.");
  });
}

void check_lists(std::string_view file, std::initializer_list<List> lists, uint64_t limit,
                 std::string_view name) {
  uint64_t bytes = 0;
  for (const List& list : lists) {
    for_each_element(file, list.id, [&](std::string_view entries) {
      while (!entries.empty()) {
        const bool is_listed = take_number(entries) == list.entry && !list.is_copied;
        const std::string_view content = take_content(entries);
        bytes += std::max(kPlainEntryBytes, is_listed ? content.size() : 0);
        if (bytes > limit) {
          throw MediaError(
              "The Matroska file has over {} KiB of {}, which is the limit. Write it again without them.",
              limit / 1024, name);
        }
        if (is_listed && list.id == kTracks.id) check_codec_data(content);
      }
    });
  }
}

}  // namespace

void check_matroska_headers(std::string_view file) {
  check_lists(file, {kTracks, kTags, kChapters, kSeekHead, kAttachments}, kMaxHeaderBytes,
              "tracks, tags and chapters");
  check_lists(file, {kCues}, kMaxCueBytes, "cue points");
}

}  // namespace tenon
