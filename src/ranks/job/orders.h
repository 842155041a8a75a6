#pragma once

#include <vector>

#include "base/wire.h"
#include "graph/step.h"

// What the first process and the shares say to one another while they serve. A step goes out on
// Topic::kSteps, to each part of each stage, and every one of them answers on Topic::kResults.
namespace tenon {

// A part's answer. The last to a step has no rows; each one before it is followed by those rows' logits.
struct StepResult {
  Range rows;
  std::vector<Sampled> sampled;

  static auto fields(auto& self) { return std::tie(self.rows, self.sampled); }
};

// On Topic::kPieces, and answered on Topic::kEncoded once the features are in the encoder cache.
struct PieceOrder {
  std::vector<std::vector<BlockId>> blocks;  // for each piece
  std::vector<wire::Bytes> passes;           // serialised steps; empty for those that other processes compute

  static auto fields(auto& self) { return std::tie(self.blocks, self.passes); }
};

// On Topic::kAdapters, and answered on Topic::kAdapted. Each layer's name and factors follow in a message of
// their own, since all of them together could be too long for one.
struct AdapterOrder {
  int slot = 0;
  int layers = 0;
};

// In each heartbeat. Unlike RankProgress it has no padding, whose bytes could pass for a move.
struct RankReport {
  uint64_t ops_done = 0;
  int64_t op = kNone;
};

}  // namespace tenon
