#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

namespace tenon {

template <typename T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The integers from `begin` up to, but not including, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int value) const { return begin <= value && value < end; }
  constexpr Range operator&(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  constexpr Range operator*(int factor) const { return {begin * factor, end * factor}; }
  constexpr Range operator+(int offset) const { return {begin + offset, end + offset}; }
  bool operator==(const Range&) const = default;
};

// Part `index` of `parts` nearly equal parts of [0, count).
constexpr Range share_of(int count, int parts, int index) {
  return {static_cast<int>(int64_t{count} * index / parts),
          static_cast<int>(int64_t{count} * (index + 1) / parts)};
}

}  // namespace tenon
