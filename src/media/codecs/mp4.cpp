#include "media/codecs/mp4.h"

#include <algorithm>
#include "media/format.h"
#include "media/item.h"

namespace tenon {
namespace {

constexpr uint64_t kMaxSamples = 1 << 22;
constexpr size_t kBoxHeader = 8;

struct Counts {
  uint64_t samples = 0;
  uint64_t edits = 1;  // each may list its track's samples again

  // FFmpeg takes a box wherever it is nested, so this searches instead of following the structure.
  void add(std::string_view box) {
    const auto for_each = [&](std::string_view type, size_t offset, const auto& visit) {
      for (size_t at = box.find(type); at != std::string_view::npos; at = box.find(type, at + 1)) {
        visit(uint64_t{big_endian(box.substr(std::min(at + offset, box.size()), 4))});
      }
    };
    const auto add_samples = [&](uint64_t count) { samples += count; };
    for_each("stsz", 12, add_samples);
    for_each("stz2", 12, add_samples);
    for_each("trun", 8, add_samples);
    for_each("elst", 8, [&](uint64_t count) { edits = std::max(edits, count); });
    for_each("cmov", 0,
             [](uint64_t) { throw MediaError("The MP4 file has a compressed header, which is not read."); });
  }
};

}  // namespace

uint64_t count_mp4_samples(std::string_view file) {
  Counts counts;
  for (std::string_view rest = file; rest.size() >= kBoxHeader;) {
    const std::string_view type = rest.substr(4, 4);
    uint64_t size = big_endian(rest.substr(0, 4));
    if (size == 1 && rest.size() >= 2 * kBoxHeader) {
      size = uint64_t{big_endian(rest.substr(8, 4))} << 32 | big_endian(rest.substr(12, 4));
    }
    if (size > rest.size() && (type == "mdat" || type == "moov" || type == "moof")) {
      throw_damaged("MP4", fmt::format("its {} box is shorter than it states", type));
    }
    // 0 means the rest of the file. Some cameras also add a trailer that is no box.
    if (size < kBoxHeader || size > rest.size()) size = rest.size();
    if (type != "mdat") counts.add(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  if (counts.samples > file.size()) throw_damaged("MP4", "it lists more samples than it has bytes");
  if (counts.samples > kMaxSamples / counts.edits) {
    throw MediaError(
        "The MP4 file lists over {} samples in all its tracks, which is the limit. Cut it shorter.",
        kMaxSamples);
  }
  return counts.samples * counts.edits;
}

}  // namespace tenon
