#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "text/tokenizer/utf8.h"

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

inline std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes) {
    const char32_t code = kCharacterOfByte[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      spelled += byte;
    } else {
      append_character(code, spelled);
    }
  }
  return spelled;
}

}  // namespace tenon::tokenization
