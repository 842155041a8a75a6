#include "backend/host/plain_rows.h"

#include <cstring>
#include "backend/bf16_products.h"

namespace tenon::host {

void store_rows(MatrixView matrix, Range channels, const std::byte* rows) {
  const size_t row_bytes = size_of(matrix.type) * matrix.inputs;
  for (int channel = channels.begin; channel < channels.end; ++channel, rows += row_bytes) {
    std::byte* row = matrix.data + matrix.panel_bytes() / kPanel * channel;
    std::memcpy(row, rows, row_bytes);
    if (!matrix.rounds_inputs()) continue;
    for (uint16_t& weight : std::span(reinterpret_cast<uint16_t*>(row), matrix.inputs))
      weight = numeric::flush_tiny(weight);
  }
}

void load_row(MatrixView matrix, int channel, float* out) {
  convert_elements(matrix.type, matrix.data + matrix.panel_bytes() / kPanel * channel, DType::kF32,
                   reinterpret_cast<std::byte*>(out), matrix.inputs);
}

}  // namespace tenon::host
