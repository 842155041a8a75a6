#pragma once

#include <cstdint>
#include <span>
#include "graph/step.h"
#include "media/spec.h"

namespace tenon {

// How Qwen's towers take a piece. Their rows are patches, cell by cell, and each cell becomes one token.
struct QwenPatches {
  static constexpr int kAxes = 2;
  static constexpr int kCorners = 4;
  enum List : uint8_t {
    kCoordinates,  // each patch's row and column
    kCells,        // the patches of each token
    // For each corner around a patch, its entry in the table of positions, and then the share that it has.
    kFirstCorner,
    kFirstShare = kFirstCorner + kCorners,
  };

  int patch_size = 0;
  int merge = 0;  // a cell's side, in patches
  int frames = 0;
  int window_side = 0;  // in cells; if it is not 0, the cells go window by window
  int table_side = 0;   // of the learned positions, if there are any

  int cell_patches() const { return merge * merge; }
  int window_patches() const { return window_side * window_side * cell_patches(); }
  int patch_values() const { return 3 * frames * patch_size * patch_size; }
  EncoderRows rows(int cells) const { return {cells * cell_patches(), cells * cell_patches(), cells}; }

  Step arrange(Piece piece, std::span<const float> values) const;
};

}  // namespace tenon
