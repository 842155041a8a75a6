#include "engine/schedule/sequence.h"

#include <algorithm>
#include <string>
#include "base/error.h"

namespace tenon {
namespace {

// The pieces on which a block depends, and no block before it.
std::string pieces_new_in(const Sequence& sequence, Range positions) {
  std::string names;
  for (const PieceUse& use : sequence.pieces) {
    if (positions.contains(use.positions.begin))
      names.append(bytes_of(use.digest)).append(bytes_of(use.positions.begin));
  }
  return names;
}

std::array<int, kRopeAxes> rope_shift_at(const Sequence& sequence, int position) {
  const auto next = std::ranges::upper_bound(sequence.pieces, position, {},
                                             [](const PieceUse& use) { return use.positions.begin; });
  if (next == sequence.pieces.begin() || std::prev(next)->columns == 0) return {};
  const PieceUse& use = *std::prev(next);
  if (!use.positions.contains(position)) return {use.shift_after, use.shift_after, use.shift_after};
  const int cell = position - use.positions.begin;
  const auto [time, row, column] = use.origin;
  return {time - position, row + cell / use.columns - position, column + cell % use.columns - position};
}

}  // namespace

const BlockHash& hash_of(Sequence& sequence, int block, int block_size) {
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= block) {
    const Range positions = (Range{0, 1} + static_cast<int>(hashes.size())) * block_size;
    hashes.push_back(chain_hash(hashes.empty() ? sequence.root : hashes.back(),
                                std::span(sequence.tokens).subspan(positions.begin, positions.size()),
                                pieces_new_in(sequence, positions)));
  }
  return hashes[block];
}

void append_rows(const Sequence& sequence, Range positions, Step& step) {
  const auto index = static_cast<int>(step.sequences.size());
  step.sequences.push_back({Range{0, positions.size()} + static_cast<int>(step.rows.size())});
  for (int position = positions.begin; position < positions.end; ++position) {
    step.rows.push_back({.token = sequence.tokens[position],
                         .position = position,
                         .sequence = index,
                         .is_long = sequence.is_long ? 1 : 0,
                         .rope_shift = rope_shift_at(sequence, position)});
  }
}

int append_table(const BlockTable& table, int end, Step& step) {
  TENON_ASSERT(table.first < end && end <= table.end());
  step.blocks.insert(step.blocks.end(), table.blocks.begin(), table.blocks.begin() + (end - table.first));
  return static_cast<int>(step.blocks.size()) - end;
}

}  // namespace tenon
