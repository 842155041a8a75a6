#include "backend/cpu/panels.h"

#include <cstring>
#include <functional>
#include <span>
#include <utility>
#include "backend/bf16_products.h"
#include "base/transpose.h"

namespace tenon::cpu {
namespace {

template <typename Element>
void pack_panel(const std::byte* rows, size_t inputs, std::byte* panel) {
  transpose<Element>({rows, sizeof(Element) * inputs}, kPanel, inputs, {panel, sizeof(Element) * kPanel});
}

void pack_pairs(const std::byte* rows, size_t inputs, std::byte* panel) {
  constexpr size_t kPairs = 2 * kPanel;
  transpose<uint32_t>({rows, sizeof(uint16_t) * inputs}, kPanel, inputs / 2,
                      {panel, sizeof(uint16_t) * kPairs});
  const auto* weights = reinterpret_cast<const uint16_t*>(rows);
  auto* to = reinterpret_cast<uint16_t*>(panel);
  for (size_t channel = 0; inputs % 2 != 0 && channel < kPanel; ++channel) {
    to[inputs / 2 * kPairs + 2 * channel] = weights[inputs * channel + inputs - 1];
    to[inputs / 2 * kPairs + 2 * channel + 1] = 0;
  }
  for (size_t k = 0; k < inputs; k += 2, to += kPairs) {
    for (size_t i = 0; i < kPairs; ++i) to[i] = numeric::flush_tiny(to[i]);
  }
}

// `kTogether` of a channel's inputs lie side by side.
template <typename Stored, size_t kTogether, typename Widen>
void unpack_as(const std::byte* panel, int channel, std::span<float> out, const Widen& widen) {
  const Stored* stored = reinterpret_cast<const Stored*>(panel) + channel * kTogether;
  for (size_t k = 0; k < out.size(); ++k)
    out[k] = widen(stored[k / kTogether * kPanel * kTogether + k % kTogether]);
}

}  // namespace

void pack_panels(MatrixView matrix, Range channels, const std::byte* rows) {
  const auto pack = matrix.type == DType::kF32   ? pack_panel<uint32_t>
                    : matrix.type == DType::kF16 ? pack_panel<uint16_t>
                                                 : pack_pairs;
  for (int panel = channels.begin / kPanel; panel < channels.end / kPanel; ++panel) {
    pack(rows, matrix.inputs, matrix.data + matrix.panel_bytes() * panel);
    rows += size_of(matrix.type) * kPanel * matrix.inputs;
  }
}

void unpack_channel(MatrixView matrix, int channel, float* out) {
  const std::byte* panel = matrix.data + matrix.panel_bytes() * (channel / kPanel);
  const std::span row(out, matrix.inputs);
  if (matrix.type == DType::kF32) return unpack_as<float, 1>(panel, channel % kPanel, row, std::identity());
  if (matrix.type == DType::kF16) return unpack_as<uint16_t, 1>(panel, channel % kPanel, row, f16_to_float);
  unpack_as<uint16_t, 2>(panel, channel % kPanel, row, [](uint16_t bits) { return bf16_to_float(bits); });
}

}  // namespace tenon::cpu
