#include "base/transpose.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "base/dtype.h"

namespace tenon {
namespace {

TEST(Transpose, MovesEveryElementAndWritesNothingBetweenRows) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const size_t size = size_t{1} << (trial % 3);
    const size_t rows = random() % 40;
    const size_t columns = random() % 90;
    const size_t source_stride = size * columns + random() % 5;
    const size_t target_stride = size * rows + random() % 5;
    std::vector<std::byte> source(source_stride * rows);
    for (std::byte& byte : source) byte = static_cast<std::byte>(random());
    std::vector<std::byte> target(target_stride * columns);
    std::vector<std::byte> expected = target;
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        std::copy_n(&source[source_stride * row + size * column], size,
                    &expected[target_stride * column + size * row]);
      }
    }
    transposer(size)({source.data(), source_stride}, rows, columns, {target.data(), target_stride});
    ASSERT_EQ(target, expected) << rows << " x " << columns << " elements of " << size;
  }
}

TEST(ConvertElements, GivesTheBitsOfOneElementAtATime) {
  constexpr size_t kCount = 20'005;
  std::mt19937 random(2);
  std::vector<std::byte> source(4 * kCount);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  for (const DType narrow : {DType::kF16, DType::kBF16}) {
    for (const auto& [from, to] : {std::pair(narrow, DType::kF32), std::pair(DType::kF32, narrow)}) {
      std::vector<std::byte> converted(source.size());
      std::vector<std::byte> expected = converted;
      for (size_t i = 0; i < kCount; ++i)
        store_element(to, expected.data(), i, load_element(from, source.data(), i));
      convert_elements(from, source.data(), to, converted.data(), kCount);
      EXPECT_TRUE(converted == expected) << name_of(from) << " to " << name_of(to);
    }
  }
}

}  // namespace
}  // namespace tenon
