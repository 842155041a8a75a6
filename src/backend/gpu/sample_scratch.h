#pragma once

#include <cstddef>

#include "base/portable.h"
#include "graph/sampling.h"

// The memory in which the blocks of threads that share a row of logits leave each other their results.
namespace tenon::gpu {

constexpr int kMostSampleParts = 64;

// A row's share is a header, a tally for each part, each part's likeliest tokens, and then room that holds
// first a histogram and later the tokens that survive it.
struct SampleScratch {
  static constexpr int kHeaderBytes = 128;
  static constexpr int kTallyBytes = 64;
  static constexpr int kEntryBytes = 8;  // a token with its logit, or a bin
  static constexpr int kBins = 1024;
  static constexpr int kLeastSurvivors = 64;
  static constexpr int kMostSurvivors = 2048;

  int width = 0;
  int parts = 1;

  // The wider the row, the more tokens share a bin.
  TENON_PORTABLE constexpr int most_survivors() const {
    const int share = width / 16;
    return share < kLeastSurvivors ? kLeastSurvivors : share > kMostSurvivors ? kMostSurvivors : share;
  }
  TENON_PORTABLE constexpr int likeliest_offset() const { return kHeaderBytes + parts * kTallyBytes; }
  TENON_PORTABLE constexpr int room_offset() const {
    return likeliest_offset() + parts * kMostListed * kEntryBytes;
  }
  TENON_PORTABLE constexpr int row_bytes() const {
    return room_offset() + (most_survivors() > kBins ? most_survivors() : kBins) * kEntryBytes;
  }
};

// Of Sample::scratch, which begins on 16 bytes and may hold anything.
constexpr size_t sample_scratch_bytes(int rows, int width, int parts) {
  return parts > 1 ? static_cast<size_t>(rows) * SampleScratch{width, parts}.row_bytes() : 0;
}

}  // namespace tenon::gpu
