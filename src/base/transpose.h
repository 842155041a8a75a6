#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tenon {

// The rows of a matrix, `stride` bytes apart.
template <typename Byte>
struct Strided {
  Byte* data;
  size_t stride;

  Byte* at(size_t row, size_t byte) const { return data + stride * row + byte; }
};

namespace transposing {

// The vectors that every processor has.
constexpr size_t kVectorBytes = 16;

// Each round interleaves the first half of the rows with the second.
template <typename Element, size_t... kLane>
void tile(Strided<const std::byte> source, Strided<std::byte> target,
          std::index_sequence<kLane...> /*lanes*/) {
  constexpr size_t kSide = sizeof...(kLane);
  using Vector [[gnu::vector_size(kVectorBytes)]] = Element;
  struct Row {
    Vector lanes;
  };
  std::array<Row, kSide> rows{};
  (std::memcpy(&rows[kLane], source.at(kLane, 0), kVectorBytes), ...);
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
    const std::array<Row, kSide> before = rows;
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      const Vector a = before[i].lanes;
      const Vector b = before[i + kSide / 2].lanes;
      rows[2 * i].lanes = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSide)...);
      rows[2 * i + 1].lanes = __builtin_shufflevector(a, b, ((kSide + kLane) / 2 + kLane % 2 * kSide)...);
    }
  }
  (std::memcpy(target.at(kLane, 0), &rows[kLane], kVectorBytes), ...);
}

}  // namespace transposing

// `rows` and `columns` are the source's. `Element` is an unsigned integer of the elements' size.
template <typename Element>
void transpose(Strided<const std::byte> source, size_t rows, size_t columns, Strided<std::byte> target) {
  constexpr size_t kSize = sizeof(Element);
  constexpr size_t kSide = transposing::kVectorBytes / kSize;
  // A cache line of each row is finished at once, since rows a power of two apart evict one another.
  constexpr size_t kLine = 64 / kSize;
  const size_t tiled_rows = rows / kSide * kSide;
  const size_t tiled_columns = columns / kSide * kSide;
  for (size_t first = 0; first < tiled_columns; first += kLine) {
    for (size_t row = 0; row < tiled_rows; row += kSide) {
      for (size_t column = first; column < std::min(first + kLine, tiled_columns); column += kSide) {
        transposing::tile<Element>({source.at(row, kSize * column), source.stride},
                                   {target.at(column, kSize * row), target.stride},
                                   std::make_index_sequence<kSide>());
      }
    }
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = row < tiled_rows ? tiled_columns : 0; column < columns; ++column) {
      std::memcpy(target.at(column, kSize * row), source.at(row, kSize * column), kSize);
    }
  }
}

// For elements of 1, 2 or 4 bytes.
inline auto transposer(size_t element_bytes) {
  return element_bytes == 4   ? transpose<uint32_t>
         : element_bytes == 2 ? transpose<uint16_t>
                              : transpose<uint8_t>;
}

}  // namespace tenon
