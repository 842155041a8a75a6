#include "engine/schedule/piece_uses.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace tenon {
namespace {

// A piece is seen from its own position up to the next one's. Adjacent ones share what follows them.
void extend_to_next(std::vector<PieceUse>& uses) {
  Range next{std::numeric_limits<int>::max(), std::numeric_limits<int>::max()};
  for (PieceUse& use : std::views::reverse(uses)) {
    use.positions.end = use.positions.end == next.begin ? next.end : next.begin;
    next = use.positions;
  }
}

// Text goes on from the largest rotary position so far. A video that has a clock is one grid in time.
void place_grids(std::span<const PlacedMedia> media, const MediaSpec& spec, std::vector<PieceUse>& uses) {
  constexpr int64_t kLatest = 1 << 30;  // so that no sum overflows
  int shift = 0;
  int start = 0;
  int next = 0;
  for (PieceUse& use : uses) {
    const Piece shape = media[use.item].item->pieces[use.piece];
    if (use.piece == 0 || spec.tokens_per_second == 0) start = use.positions.begin + shift;
    use.columns = shape.variant;
    use.origin = {static_cast<int>(std::min(int64_t{start} + shape.time, kLatest)), start, start};
    next = std::max({next, use.origin[0] + 1, start + shape.length / use.columns, start + use.columns});
    shift = use.shift_after = next - use.positions.end;
  }
}

}  // namespace

std::vector<PieceUse> piece_uses(std::span<const PlacedMedia> media, const Encoder& encoder,
                                 const BlockHash& root) {
  const MediaSpec& spec = encoder.spec;
  const int features = encoder.rows.features;
  std::vector<PieceUse> uses;
  for (int index = 0; index < std::ssize(media); ++index) {
    const auto& [item, positions] = media[index];
    for (int piece = 0; piece < std::ssize(positions); ++piece) {
      const Piece shape = item->pieces[piece];
      uses.push_back(
          {.digest = digest_of({bytes_of(root), bytes_of(item->digest), bytes_of(piece), bytes_of(shape)}),
           .item = index,
           .piece = piece,
           .positions = Range{0, spec.tokens_of(shape)} + positions[piece],
           .keys = spec.is_audio() ? features : features / spec.max_tiles * shape.length});
    }
  }
  if (encoder.cross_attended) extend_to_next(uses);
  if (spec.has_any_size()) place_grids(media, spec, uses);
  return uses;
}

}  // namespace tenon
