#pragma once

#include <cstdint>

namespace tenon {

enum class Activation : uint8_t {
  kIdentity,
  kSilu,
  kGelu,
  kGeluTanh,
  kQuickGelu,
  kRelu,
  kSigmoid,
  kTanh,
  kGegelu,  // gated only: g * sigmoid(1.702 g) * (up + 1), once g is capped and up clamped at a limit
};

}  // namespace tenon
