#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "backend/gpu/resources.h"
#include "base/range.h"
#include "machine.h"
#include "support/dice.h"

// What it takes to give a kernel its operands and to judge its results.
namespace tenon::gpu::test {

using testing::Dice;

// Bits that are a NaN in every type, and that no arithmetic gives.
constexpr Half kPoison = 0xffa5;

// A stream on the first device, a 16-bit type, and memory that lasts as long as it does.
class Card {
 public:
  explicit Card(DType type);
  ~Card();
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;

  DType dtype() const { return type_; }
  HalfType type() const { return type_ == DType::kF16 ? HalfType::kF16 : HalfType::kBF16; }

  // A copy on the device, in an allocation of exactly its size, so that a memory checker sees an overrun.
  template <typename T>
  T* put(const std::vector<T>& values) {
    return static_cast<T*>(put(values.data(), sizeof(T) * values.size()));
  }
  template <typename T>
  void get(std::vector<T>& values, const T* from) {
    transfer(values.data(), from, sizeof(T) * values.size());
  }

  // One directly after another. Where the card can, each then starts before the one ahead of it has ended.
  template <typename... Operands>
  void run(const Operands&... operands) {
    (runtime().launch(stream_, operands), ...);
    finish();
  }

  // For a kernel's operands. run() throws if it has been set.
  int* timed_out() const { return timed_out_.as<int>(); }

 private:
  void* put(const void* from, size_t bytes);
  void transfer(void* to, const void* from, size_t bytes);
  void finish();

  DType type_;
  Stream stream_;
  std::vector<void*> memory_;
  Pinned timed_out_;
};

// Calls `check` for `count` times effort() cases, which take the types in turn, until one fails.
void for_random_cases(int count, const std::function<void(Card& card, Dice& dice)>& check);

// A real number, and how far from it correct arithmetic may land.
struct Bounded {
  double value = 0;
  double error = 0;

  double magnitude() const { return std::abs(value) + error; }
  // Each is one operation in fp32.
  Bounded operator+(const Bounded& other) const;
  Bounded operator*(const Bounded& other) const;
  Bounded rounded_to(DType type) const;
};

// The largest relative error of rounding to nearest.
constexpr double unit_of(DType type) {
  if (type == DType::kFp8) return 0x1p-4;
  return type == DType::kF32 ? 0x1p-24 : type == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

// What one addition may lose, as a share of the sum of the terms' magnitudes. Tensor cores truncate, so it is
// a whole unit in the last place, and not half of one.
constexpr double kAdditionLoss = 0x1p-23;

struct Dot {
  double value = 0;
  double magnitude = 0;  // the sum of the terms' magnitudes
};
Dot dot(const std::vector<double>& left, const std::vector<double>& right);

// Rows that are mirrored on the device. They begin as poison, and so do their padding and the guards around
// it.
class Sheet {
 public:
  // Kernels may write each row up to a multiple of `padded_to`. As many guards follow, unless it is `dense`.
  Sheet(Card& card, DType type, int rows, int width, int padded_to = kTile, bool dense = false);
  // Of the card's type, with random values up to `reach` either way.
  static Sheet random(Card& card, int rows, int width, Dice& dice, float reach = 1);
  static Sheet random_floats(Card& card, int rows, int width, Dice& dice, float reach = 1);

  int rows() const { return rows_; }
  int width() const { return width_; }
  double at(int row, int column) const;
  void set(int row, int column, float value);
  std::vector<double> values(int row, Range columns) const;
  std::vector<Half> bits(int row, Range columns) const;
  bool is_poison(int row, Range columns) const;

  // Each makes a new copy on the device.
  Rows halves();
  FloatRows floats();
  // Reads the latest copy back, and fails the test if a guard has changed.
  void fetch();

  // Whether an element is within the bounds, once they allow for its being rounded to this sheet's type.
  ::testing::AssertionResult holds(int row, int column, Bounded expected) const;

 private:
  size_t index_of(int row, int column) const;
  void randomize(Dice& dice, float reach);

  Card* card_;
  DType type_;
  int rows_;
  int width_;
  int padded_width_;
  int stride_;
  std::vector<Half> host_;
  Half* device_ = nullptr;
};

// One layer's cache, as a row for each key and each value.
class CacheSheet {
 public:
  CacheSheet(Card& card, int blocks, int heads, int head_size, int block_size)
      : shape_{nullptr, heads, head_size, round_up(head_size, kTile), block_size, Code::kPlain, blocks},
        sheet_(card, card.dtype(), 2 * blocks * heads * block_size, shape_.padded_size, kTile, true) {}

  int heads() const { return shape_.heads; }
  int padded_size() const { return shape_.padded_size; }
  int block_size() const { return shape_.block_size; }
  Sheet& sheet() { return sheet_; }

  // The key's, and the value's.
  std::pair<int, int> rows_of(CachePlace place, int head) const {
    const int position = (place.block * heads() + head) * block_size() + place.position;
    const int key = position / kTile * 2 * kTile + position % kTile;
    return {key, key + kTile};
  }

  Cache on_device() {
    shape_.data = sheet_.halves().data;
    return shape_;
  }

 private:
  Cache shape_;
  Sheet sheet_;
};

// A sheet's rows as a matrix on the device. The channels that fill its last panel are zeros.
Matrix put_matrix(Card& card, const Sheet& channels);

}  // namespace tenon::gpu::test
