#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

namespace tenon {

// SHA-256, so that nobody can craft an input that is answered from another's cache.
using Digest = std::array<uint8_t, 32>;

// Each part's length is hashed too, so two different lists never spell the same message.
Digest digest_of(std::initializer_list<std::string_view> parts);

template <typename T>
  requires std::has_unique_object_representations_v<T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace tenon
