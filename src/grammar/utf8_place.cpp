#include "grammar/utf8_place.h"

namespace tenon::grammar {
namespace {

using enum Utf8Place;

Utf8Place after_first_byte(unsigned char byte) {
  if (byte < 0x80) return kBetween;
  if (byte < 0xC2 || byte > 0xF4) return kInvalid;
  if (byte < 0xE0) return kOneLeft;
  if (byte == 0xE0) return kAfterE0;
  if (byte == 0xED) return kAfterED;
  if (byte < 0xF0) return kTwoLeft;
  if (byte == 0xF0) return kAfterF0;
  return byte == 0xF4 ? kAfterF4 : kThreeLeft;
}

Utf8Place after_byte(Utf8Place place, unsigned char byte) {
  const auto within = [&](int least, int most, Utf8Place next) {
    return byte >= least && byte <= most ? next : kInvalid;
  };
  switch (place) {
    case kBetween:
      return after_first_byte(byte);
    case kOneLeft:
      return within(0x80, 0xBF, kBetween);
    case kTwoLeft:
      return within(0x80, 0xBF, kOneLeft);
    case kThreeLeft:
      return within(0x80, 0xBF, kTwoLeft);
    case kAfterE0:
      return within(0xA0, 0xBF, kOneLeft);
    case kAfterED:
      return within(0x80, 0x9F, kOneLeft);
    case kAfterF0:
      return within(0x90, 0xBF, kTwoLeft);
    case kAfterF4:
      return within(0x80, 0x8F, kTwoLeft);
    case kInvalid:
      break;
  }
  return kInvalid;
}

}  // namespace

Utf8Place place_after(Utf8Place place, std::string_view bytes) {
  for (const char byte : bytes) place = after_byte(place, byte);
  return place;
}

}  // namespace tenon::grammar
