#include "engine/schedule/piece_uses.h"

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
  return uses;
}

}  // namespace tenon
