#include "checkpoint/dummy_weights.h"

#include <cmath>
#include <cstring>

#include "base/random.h"

namespace tenon {

void DummyWeights::read(const StoredTensor& tensor, Runs runs, std::byte* out) const {
  if (tensor.name.ends_with(kOrderSuffix)) {
    // Backwards.
    for (int64_t i = 0; i < runs.length; ++i) {
      store_element(DType::kF32, out, i, static_cast<float>(tensor.shape.back() - 1 - runs.first - i));
    }
    return;
  }
  uint64_t stream = seed_;
  for (const char c : tensor.name) stream = random_at(stream, static_cast<unsigned char>(c));

  // A matrix keeps the variance of its input, and a norm's gain stays near one.
  const bool is_matrix = tensor.shape.size() > 1;
  const bool is_gain = tensor.name.ends_with(".weight") || tensor.name.ends_with(kChannelScalesSuffix) ||
                       tensor.name.ends_with("scalar");
  const float centre = !is_matrix && is_gain ? 1.0F : 0.0F;
  const float reach = is_matrix ? std::sqrt(3.0F / static_cast<float>(tensor.shape.back())) : 0.25F;
  const float scale = reach * 0x1p-31F;

  for (int64_t run = 0; run < runs.count; ++run) {
    const int64_t first = runs.first + run * runs.stride;
    for (int64_t index = first; index < first + runs.length; ++index) {
      const auto noise = static_cast<int32_t>(random_at(stream, static_cast<uint64_t>(index)));
      const uint16_t bits = float_to_bf16(centre + scale * static_cast<float>(noise));
      std::memcpy(out, &bits, sizeof bits);
      out += sizeof bits;
    }
  }
}

}  // namespace tenon
