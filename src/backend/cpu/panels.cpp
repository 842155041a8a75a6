#include "backend/cpu/panels.h"

#include <cstring>

namespace tenon::cpu {
namespace {

template <DType kType>
void pack_panel(const std::byte* rows, size_t inputs, std::byte* panel) {
  constexpr size_t kSize = size_of(kType);
  for (size_t k = 0; k < inputs; ++k, panel += kSize * kPanel) {
#pragma GCC unroll 16
    for (int channel = 0; channel < kPanel; ++channel) {
      std::memcpy(panel + kSize * slot_of(kType, channel), rows + kSize * (inputs * channel + k), kSize);
    }
  }
}

}  // namespace

void pack_panels(MatrixView matrix, Range channels, const std::byte* rows) {
  const auto pack = matrix.type == DType::kF32   ? pack_panel<DType::kF32>
                    : matrix.type == DType::kF16 ? pack_panel<DType::kF16>
                                                 : pack_panel<DType::kBF16>;
  for (int panel = channels.begin / kPanel; panel < channels.end / kPanel; ++panel) {
    pack(rows, matrix.inputs, matrix.data + matrix.panel_bytes() * panel);
    rows += matrix.panel_bytes();
  }
}

void unpack_channel(MatrixView matrix, int channel, float* out) {
  const std::byte* panel = matrix.data + matrix.panel_bytes() * (channel / kPanel);
  const int slot = slot_of(matrix.type, channel % kPanel);
  for (int k = 0; k < matrix.inputs; ++k)
    out[k] = load_element(matrix.type, panel, size_t{kPanel} * k + slot);
}

}  // namespace tenon::cpu
