#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// Byte-level vocabularies spell each byte as a visible character: printable Latin-1 stands for itself, and
// the other 68 bytes take U+0100 onwards, in order.
namespace tenon::tokenization {

constexpr size_t kByteAlphabetEnd = 0x100 + 68;

constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> table{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < table.size(); ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    table[byte] = printable ? byte : spare++;
  }
  return table;
}();

// -1 for a character outside the alphabet.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, kByteAlphabetEnd> table{};
  table.fill(-1);
  for (size_t byte = 0; byte < kCharacterOfByte.size(); ++byte) {
    table[kCharacterOfByte[byte]] = static_cast<int16_t>(byte);
  }
  return table;
}();

}  // namespace tenon::tokenization
