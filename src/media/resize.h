#pragma once

#include <array>
#include <cstdint>

#include "base/range.h"
#include "media/image.h"

namespace tenon {

// Numbered as Pillow numbers them.
enum class Filter : int { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// Whose pixels a resize gives. torchvision keeps 15 bits of each weight, and always takes the width first.
enum class Resizer : int { kPillow, kTorchvision };

// What happens to one side: it is padded, then scaled, then cropped. Only the crop is ever computed.
struct Axis {
  int source = 0;
  int padded = 0;  // the source lies in its middle
  int scaled = 0;
  Range kept;

  static Axis scale(int source, int scaled) { return {source, source, scaled, {0, scaled}}; }
  bool is_unchanged() const { return padded == source && scaled == source && kept.size() == source; }
};

struct Resize {
  Axis x;
  Axis y;
  Filter filter = Filter::kBicubic;
  std::array<int, 3> padding_colour{};
  Resizer like = Resizer::kPillow;

  static Resize scale(ImageSize from, ImageSize to, Filter filter) {
    return {Axis::scale(from.width, to.width), Axis::scale(from.height, to.height), filter};
  }
  ImageSize result() const { return {x.kept.size(), y.kept.size()}; }
};

// Gives the same pixels as Pillow's Image.resize, or as torchvision's resize of bytes.
Image resize(const Image& image, const Resize& how);

// The most that `resize` holds at once, its result included.
uint64_t resizing_bytes(const Resize& how);

}  // namespace tenon
