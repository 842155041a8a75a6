#include "models/qwen_patches.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include "models/passes.h"

namespace tenon {
namespace {

static_assert(QwenPatches::kFirstShare + QwenPatches::kCorners <= kMaxLists);

struct Point {
  int row = 0;
  int column = 0;
};

// One of the two entries that a place lies between, when a table's side is stretched from end to end of
// `size`.
struct Tap {
  int entry = 0;
  float share = 0;
};

std::array<Tap, 2> taps_of(int place, int size, int side) {
  const float at =
      static_cast<float>(place) * static_cast<float>(side - 1) / static_cast<float>(std::max(1, size - 1));
  const int before = std::min(static_cast<int>(at), side - 1);
  const float beyond = at - static_cast<float>(before);
  return {{{before, 1 - beyond}, {std::min(before + 1, side - 1), beyond}}};
}

class Arranger {
 public:
  Arranger(const QwenPatches& shape, Piece piece, std::span<const float> values)
      : shape_(shape),
        cells_{piece.length / piece.variant, piece.variant},
        frames_(piece.frames),
        values_(values),
        pass_(unmasked_pass(shape.rows(piece.length), shape.patch_values())) {
    pass_.lists[QwenPatches::kCells].resize(pass_.encoder_rows.hidden);
  }

  Step arrange() && {
    const int side = shape_.window_side > 0 ? shape_.window_side : std::max(cells_.row, cells_.column);
    for (int top = 0; top < cells_.row; top += side) {
      for (int left = 0; left < cells_.column; left += side) {
        add_window({top, std::min(top + side, cells_.row)}, {left, std::min(left + side, cells_.column)});
      }
    }
    return std::move(pass_);
  }

 private:
  void add_window(Range rows, Range columns) {
    const int first = added_;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) add_cell({row, column});
    }
    if (shape_.window_side == 0) return;
    pass_.add_mask({first, added_}, std::array{VisiblePage{0, added_}}, first, shape_.window_patches());
  }

  void add_cell(Point cell) {
    const int merge = shape_.merge;
    const int first = (cell.row * cells_.column + cell.column) * shape_.cell_patches();
    for (int member = 0; member < shape_.cell_patches(); ++member) {
      const Point patch{cell.row * merge + member / merge, cell.column * merge + member % merge};
      std::vector<int>& coordinates = pass_.lists[QwenPatches::kCoordinates];
      coordinates.insert(coordinates.end(), {patch.row, patch.column});
      pass_.lists[QwenPatches::kCells][first + member] = added_++;
      add_pixels(patch);
      if (shape_.table_side > 0) add_corners(patch);
    }
  }

  // By colour, frame, row and column. A still image fills every frame.
  void add_pixels(Point patch) {
    const size_t size = shape_.patch_size;
    const size_t width = size * shape_.merge * cells_.column;
    const size_t plane = size * shape_.merge * cells_.row * width;
    for (int colour = 0; colour < 3; ++colour) {
      for (int frame = 0; frame < shape_.frames; ++frame) {
        const size_t corner =
            plane * (frame % frames_ * 3 + colour) + size * (width * patch.row + patch.column);
        for (size_t line = 0; line < size; ++line) {
          const std::span pixels = values_.subspan(corner + line * width, size);
          pass_.inputs.insert(pass_.inputs.end(), pixels.begin(), pixels.end());
        }
      }
    }
  }

  void add_corners(Point patch) {
    const int side = shape_.table_side;
    int corner = 0;
    for (const Tap row : taps_of(patch.row, cells_.row * shape_.merge, side)) {
      for (const Tap column : taps_of(patch.column, cells_.column * shape_.merge, side)) {
        pass_.lists.at(QwenPatches::kFirstCorner + corner).push_back(row.entry * side + column.entry);
        pass_.lists.at(QwenPatches::kFirstShare + corner)
            .push_back(std::bit_cast<int>(row.share * column.share));
        ++corner;
      }
    }
  }

  const QwenPatches& shape_;
  Point cells_;  // how many there are
  int frames_;
  std::span<const float> values_;
  Step pass_;
  int added_ = 0;
};

}  // namespace

Step QwenPatches::arrange(Piece piece, std::span<const float> values) const {
  return Arranger(*this, piece, values).arrange();
}

}  // namespace tenon
