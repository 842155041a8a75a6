#pragma once

#include <span>
#include <vector>

#include "engine/schedule/sequence.h"
#include "models/model.h"

namespace tenon {

// A checked request's media as the scheduler sees it. Outputs are shared only between requests of one `root`.
std::vector<PieceUse> piece_uses(std::span<const PlacedMedia> media, const Encoder& encoder,
                                 const BlockHash& root);

}  // namespace tenon
