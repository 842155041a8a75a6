#include "text/tokenizer/base64.h"

#include <array>
#include <cstdint>

namespace tenon::tokenization {
namespace {

// -1 for a character that is not a digit.
constexpr auto kBase64Values = [] {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int, 256> values{};
  values.fill(-1);
  for (int value = 0; const char digit : kDigits) values[static_cast<uint8_t>(digit)] = value++;
  return values;
}();

}  // namespace

std::string decode_base64(std::string_view text) {
  if (text.size() % 4 != 0) return {};
  for (int padding = 0; padding < 2 && text.ends_with('='); ++padding) text.remove_suffix(1);
  std::string bytes;
  uint32_t bits = 0;
  int unused = 0;
  for (const char digit : text) {
    const int value = kBase64Values[static_cast<uint8_t>(digit)];
    if (value < 0) return {};
    bits = (bits << 6) | static_cast<uint32_t>(value);
    unused += 6;
    if (unused >= 8) {
      unused -= 8;
      bytes += static_cast<char>(bits >> unused);
    }
  }
  return bytes;
}

}  // namespace tenon::tokenization
