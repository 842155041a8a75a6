#include "media/blend.h"

#include <algorithm>

// More targets would only lengthen the build.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "media/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

void blend_line(const Blend& blend, const uint8_t* in, size_t stride, const uint8_t* padding, size_t length,
                uint8_t* out) {
  const hn::ScalableTag<int32_t> wide;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  const size_t lanes = hn::Lanes(wide);
  size_t at = 0;
  for (; at + 3 * lanes <= length; at += 3 * lanes) {
    auto a = hn::Set(wide, kHalf);
    auto b = a;
    auto c = a;
    const auto add = [&](const uint8_t* line, int32_t weight) HWY_ATTR {
      const auto factor = hn::Set(wide, weight);
      a = hn::Add(a, hn::Mul(factor, hn::PromoteTo(wide, hn::LoadU(narrow, line))));
      b = hn::Add(b, hn::Mul(factor, hn::PromoteTo(wide, hn::LoadU(narrow, line + lanes))));
      c = hn::Add(c, hn::Mul(factor, hn::PromoteTo(wide, hn::LoadU(narrow, line + 2 * lanes))));
    };
    if (blend.padding_weight != 0) add(padding + at, blend.padding_weight);
    for (size_t i = 0; i < blend.weights.size(); ++i) add(in + i * stride + at, blend.weights[i]);
    hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<kWeightBits>(a)), narrow, out + at);
    hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<kWeightBits>(b)), narrow, out + at + lanes);
    hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<kWeightBits>(c)), narrow, out + at + 2 * lanes);
  }
  for (; at < length; ++at) {
    int32_t sum = kHalf + padding[at] * blend.padding_weight;
    for (size_t i = 0; i < blend.weights.size(); ++i) sum += in[i * stride + at] * blend.weights[i];
    out[at] = static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
  }
}

void blend_all(std::span<const Blend> blends, const uint8_t* in, size_t in_stride, const uint8_t* padding,
               size_t length, uint8_t* out) {
  for (const Blend& blend : blends) {
    blend_line(blend, in + blend.first * in_stride, in_stride, padding, length, out);
    out += length;
  }
}

}  // namespace
}  // namespace tenon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon {

HWY_EXPORT(blend_all);

void blend_lines(std::span<const Blend> blends, const uint8_t* in, size_t in_stride, const uint8_t* padding,
                 size_t length, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(blend_all)(blends, in, in_stride, padding, length, out);
}

}  // namespace tenon
#endif
