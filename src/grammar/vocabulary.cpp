#include "grammar/vocabulary.h"

#include <algorithm>

namespace tenon::grammar {
namespace {

using enum Utf8Place;

xgrammar::TokenizerInfo token_table(const Tokenizer& tokenizer, int logits) {
  std::vector<std::string> bytes(logits);
  for (TokenId id = 0; id < std::min(logits, tokenizer.size()); ++id) {
    if (!tokenizer.is_special(id)) bytes[id] = tokenizer.token_bytes(id);
  }
  // Stop tokens differ between requests, so the constraint sees to them.
  return {bytes, xgrammar::VocabType::RAW, logits, std::vector<int32_t>()};
}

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

std::vector<uint32_t> mask_where(int tokens, const auto& holds) {
  std::vector<uint32_t> mask((tokens + 31) / 32);
  for (TokenId id = 0; id < tokens; ++id) mask[id / 32] |= static_cast<uint32_t>(holds(id)) << (id % 32);
  return mask;
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int logits) : tokens_(token_table(tokenizer, logits)) {
  for (size_t place = 0; place < valid_at_.size(); ++place) {
    valid_at_[place] = mask_where(
        logits, [&](TokenId id) { return place_after(static_cast<Utf8Place>(place), id) != kInvalid; });
  }
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n'; };
  valid_in_json_ = mask_where(
      logits, [&](TokenId id) { return std::ranges::none_of(tokens_.GetDecodedVocab()[id], is_control); });
}

Utf8Place Vocabulary::place_after(Utf8Place place, TokenId token) const {
  for (const char byte : tokens_.GetDecodedVocab()[token]) place = after_byte(place, byte);
  return place;
}

void Vocabulary::keep_valid(Utf8Place place, bool is_json, std::span<uint32_t> mask) const {
  const Mask& valid = valid_at_.at(static_cast<size_t>(place));
  for (size_t i = 0; i < mask.size(); ++i) mask[i] &= valid[i] & (is_json ? valid_in_json_[i] : ~0U);
}

}  // namespace tenon::grammar
