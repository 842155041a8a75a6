#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/error.h"
#include "media/blend.h"

namespace tenon {
namespace {

// Rows are resized this many at a time, turned on their side, so that one vector loop serves both passes.
constexpr int kBandRows = 16;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

int radius_of(Filter filter) { return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1; }

double weight_of(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  // Keys' cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

// One pass of a resize.
class Pass {
 public:
  Pass(const Axis& axis, const Resize& how)
      : axis_(axis),
        filter_(how.filter),
        like_(how.like),
        step_(static_cast<double>(axis.padded) / axis.scaled),
        stretch_(std::max(step_, 1.0)),
        reach_(radius_of(filter_) * stretch_),
        before_((axis.padded - axis.source) / 2) {}

  // The source lines on which the crop depends.
  Range inputs() const {
    const Range padded{window(axis_.kept.begin).begin, window(axis_.kept.end - 1).end};
    return (padded + -before_) & Range{0, axis_.source};
  }

  // Lines are counted from inputs().begin.
  std::vector<Blend> blends() const {
    const Range used = inputs();
    std::vector<Blend> blends(axis_.kept.size());
    std::vector<double> exact;
    exact.reserve(widest_window());
    const int bits = weight_bits(exact);
    for (int output = axis_.kept.begin; output < axis_.kept.end; ++output) {
      const Range lines = window(output);
      weigh(output, exact);
      Blend& blend = blends[output - axis_.kept.begin];
      blend.weights.reserve(exact.size());
      for (int line = lines.begin; line < lines.end; ++line) {
        const auto weight = static_cast<int32_t>(std::lround(exact[line - lines.begin] * (1 << bits)) *
                                                 (1 << (kWeightBits - bits)));
        if (!used.contains(line - before_)) {
          blend.padding_weight += weight;
        } else if (weight != 0 || !blend.weights.empty()) {
          if (blend.weights.empty()) blend.first = line - before_ - used.begin;
          blend.weights.push_back(weight);
        }
      }
      while (!blend.weights.empty() && blend.weights.back() == 0) blend.weights.pop_back();
    }
    return blends;
  }

  uint64_t blend_bytes() const {
    constexpr size_t kAllocatorOverhead = 32;
    return (widest_window() * sizeof(int32_t) + sizeof(Blend) + kAllocatorOverhead) * (axis_.kept.size() + 2);
  }

 private:
  // One for each line of the output's window. They add up to 1.
  void weigh(int output, std::vector<double>& weights) const {
    const Range lines = window(output);
    weights.clear();
    double total = 0;
    for (int line = lines.begin; line < lines.end; ++line) {
      total += weights.emplace_back(weight_of(filter_, (line - centre(output) + 0.5) * (1 / stretch_)));
    }
    for (double& weight : weights) weight /= total;
  }

  // torchvision takes as many as keep the largest weight in 16 bits.
  int weight_bits(std::vector<double>& scratch) const {
    if (like_ == Resizer::kPillow) return kWeightBits;
    double largest = 0;
    for (int output = 0; output < axis_.scaled; ++output) {
      weigh(output, scratch);
      largest = std::max(largest, std::ranges::max(scratch));
    }
    int bits = 0;
    while (bits < kWeightBits && std::lround(largest * (2 << bits)) < 1 << 15) ++bits;
    return bits;
  }

  double centre(int output) const { return (output + 0.5) * step_; }
  size_t widest_window() const { return static_cast<size_t>(2 * reach_) + 2; }

  Range window(int output) const {
    const auto nearest = [](double place) { return static_cast<int>(std::floor(place + 0.5)); };
    const Range lines{nearest(centre(output) - reach_), nearest(centre(output) + reach_)};
    return lines & Range{0, axis_.padded};
  }

  Axis axis_;
  Filter filter_;
  Resizer like_;
  double step_;     // input lines for each output line
  double stretch_;  // shrinking widens the filter, against aliasing
  double reach_;
  int before_;  // lines of padding
};

// A rectangle inside an image.
struct Pixels {
  const uint8_t* corner;
  size_t stride;
  ImageSize size;

  static Pixels of(const Image& image) { return {image.rgb.data(), image.stride(), image.size}; }
};

Image blank(ImageSize size) { return {size, std::vector<uint8_t>(size.rgb_bytes())}; }

std::vector<uint8_t> line_of(const std::array<int, 3>& colour, int pixels) {
  std::vector<uint8_t> line(size_t{3} * pixels);
  for (size_t i = 0; i < line.size(); ++i) line[i] = static_cast<uint8_t>(colour[i % 3]);
  return line;
}

void transpose(Pixels in, uint8_t* out, size_t out_stride) {
  const auto [width, height] = in.size;
  for (int left = 0; left < width; left += kBandRows) {
    const size_t right = std::min(width, left + kBandRows);
    for (int y = 0; y < height; ++y) {
      const uint8_t* row = in.corner + y * in.stride;
      for (size_t x = left; x < right; ++x) std::memcpy(out + x * out_stride + size_t{3} * y, row + 3 * x, 3);
    }
  }
}

Image resize_height(Pixels in, const Resize& how) {
  Image out = blank({in.size.width, how.y.kept.size()});
  blend_lines(Pass(how.y, how).blends(), in.corner, in.stride,
              line_of(how.padding_colour, in.size.width).data(), out.stride(), out.rgb.data());
  return out;
}

Image resize_width(Pixels in, const Resize& how) {
  Image out = blank({how.x.kept.size(), in.size.height});
  const std::vector<Blend> blends = Pass(how.x, how).blends();
  const std::vector<uint8_t> padding = line_of(how.padding_colour, kBandRows);
  Image band = blank({kBandRows, in.size.width});
  Image resized = blank({kBandRows, out.size.width});
  for (int top = 0; top < in.size.height; top += kBandRows) {
    const int rows = std::min(kBandRows, in.size.height - top);
    transpose({in.corner + top * in.stride, in.stride, {in.size.width, rows}}, band.rgb.data(),
              band.stride());
    blend_lines(blends, band.rgb.data(), band.stride(), padding.data(), band.stride(), resized.rgb.data());
    transpose({resized.rgb.data(), resized.stride(), {rows, out.size.width}}, out.row(top), out.stride());
  }
  return out;
}

// Pixels are rounded and clipped between the passes, so their order shows. This is Pillow 13's choice.
bool is_height_first(const Resize& how) {
  if (how.like == Resizer::kTorchvision) return false;
  // Padded to a square, such a sliver would take Pillow gigabytes. Widening it first would be our own huge
  // buffer.
  if (how.x.padded > how.x.source && how.y.source > 1 << 15) return true;
  const int64_t lost_rows = how.y.padded - how.y.scaled;
  return lost_rows > 0 && lost_rows > 2 * int64_t{how.x.padded - how.x.scaled};
}

}  // namespace

Image resize(const Image& image, const Resize& how) {
  TENON_ASSERT(image.size == (ImageSize{how.x.source, how.y.source}));
  const Range columns = Pass(how.x, how).inputs();
  const Range rows = Pass(how.y, how).inputs();
  const Pixels used{
      image.row(rows.begin) + size_t{3} * columns.begin, image.stride(), {columns.size(), rows.size()}};
  if (how.x.is_unchanged()) return resize_height(used, how);
  if (how.y.is_unchanged()) return resize_width(used, how);
  if (is_height_first(how)) return resize_width(Pixels::of(resize_height(used, how)), how);
  return resize_height(Pixels::of(resize_width(used, how)), how);
}

uint64_t resizing_bytes(const Resize& how) {
  const Pass across(how.x, how);
  const Pass down(how.y, how);
  const ImageSize result = how.result();
  const ImageSize between = is_height_first(how) ? ImageSize{across.inputs().size(), result.height}
                                                 : ImageSize{result.width, down.inputs().size()};
  const ImageSize bands{kBandRows + 1, across.inputs().size() + result.width};
  return between.rgb_bytes() + result.rgb_bytes() + bands.rgb_bytes() + across.blend_bytes() +
         down.blend_bytes();
}

}  // namespace tenon
