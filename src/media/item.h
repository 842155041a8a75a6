#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/digest.h"
#include "base/error.h"
#include "media/spec.h"

namespace tenon {

// An image, a video or a clip is damaged, too large, or in a format that is not read.
class MediaError : public Error {
 public:
  using Error::Error;
};

// Writes all of one piece's values, as MediaSpec lays them out. One thread calls it at a time. It takes
// pieces in any order, but a video's are quickest in their own.
using PieceReader = std::function<void(int piece, std::span<float> values)>;

// An image, a video or a clip, which stays as it came until the encoder is about to need it.
struct MediaItem {
  Digest digest{};  // of everything on which the values depend
  std::vector<Piece> pieces;
  // The most that `decode` and its reader hold at once.
  uint64_t decoding_bytes = 0;
  // Runs on one of the engine's media threads: never, if the outputs are cached, or again, if its reader had
  // to make room. It and its reader may throw MediaError.
  std::function<PieceReader()> decode;

  bool is_video() const { return !pieces.empty() && pieces.front().frames > 1; }
};

}  // namespace tenon
