#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/error.h"

// Values as bytes, for processes of the same build. A struct that holds more than plain data lists its
// members in `static auto fields(auto& self)`.
namespace tenon::wire {

using Bytes = std::vector<std::byte>;

template <typename T>
concept Listed = requires(T& value) { T::fields(value); };

template <typename T>
concept Plain = std::is_trivially_copyable_v<T> && !Listed<T>;

template <typename T>
concept Map = requires { typename T::mapped_type; };

template <typename T>
void write(Bytes& bytes, const T& value) {
  const auto append = [&](std::span<const std::byte> part) {
    bytes.resize(bytes.size() + part.size());
    std::copy_backward(part.begin(), part.end(), bytes.end());
  };
  if constexpr (Listed<T>) {
    std::apply([&](const auto&... field) { (write(bytes, field), ...); }, T::fields(value));
  } else if constexpr (Plain<T>) {
    append(std::as_bytes(std::span(&value, 1)));
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    write(bytes, value.native());
  } else if constexpr (Map<T>) {
    write(bytes, uint64_t{value.size()});
    for (const auto& [key, mapped] : value) {
      write(bytes, key);
      write(bytes, mapped);
    }
  } else {
    write(bytes, uint64_t{value.size()});
    if constexpr (Plain<typename T::value_type>) {
      append(std::as_bytes(std::span(value)));
    } else {
      for (const auto& element : value) write(bytes, element);
    }
  }
}

template <typename T>
T read(std::span<const std::byte>& bytes) {
  const auto take = [&](std::span<std::byte> part) {
    TENON_ASSERT(part.size() <= bytes.size());
    std::copy_n(bytes.begin(), part.size(), part.begin());
    bytes = bytes.subspan(part.size());
  };
  T value{};
  if constexpr (Listed<T>) {
    std::apply([&]<typename... Field>(Field&... field) { ((field = read<Field>(bytes)), ...); },
               T::fields(value));
  } else if constexpr (Plain<T>) {
    take(std::as_writable_bytes(std::span(&value, 1)));
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    value = read<std::string>(bytes);
  } else if constexpr (Map<T>) {
    for (auto left = read<uint64_t>(bytes); left > 0; --left) {
      auto key = read<typename T::key_type>(bytes);
      value.emplace(std::move(key), read<typename T::mapped_type>(bytes));
    }
  } else {
    value.resize(read<uint64_t>(bytes));
    if constexpr (Plain<typename T::value_type>) {
      take(std::as_writable_bytes(std::span(value)));
    } else {
      for (auto& element : value) element = read<typename T::value_type>(bytes);
    }
  }
  return value;
}

template <typename T>
Bytes pack(const T& value) {
  Bytes bytes;
  write(bytes, value);
  return bytes;
}

template <typename T>
T unpack(std::span<const std::byte> bytes) {
  return read<T>(bytes);
}

}  // namespace tenon::wire
