#include "frontend/token_text.h"

#include "text/tokenizer/utf8.h"

namespace tenon {

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [kind, size] = tokenization::first_sequence(bytes);
    text += kind == tokenization::Sequence::Kind::kWhole ? bytes.substr(0, size)
                                                         : tokenization::kReplacementCharacter;
    bytes.remove_prefix(size);
  }
  return text;
}

std::string token_text(const Tokenizer& tokenizer, TokenId id) {
  return repair_utf8(tokenizer.token_bytes(id));
}

std::string distinct_token_text(const Tokenizer& tokenizer, TokenId id) {
  std::string bytes = tokenizer.token_bytes(id);
  if (bytes.empty()) return token_id_text(id);
  if (tokenization::valid_prefix_size(bytes) == bytes.size()) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

std::string token_id_text(TokenId id) { return fmt::format("token_id:{}", id); }

PromptDecoder::PromptDecoder(const Tokenizer& tokenizer, const Prompt& prompt)
    : prompt_(prompt),
      detokenizer_(tokenizer, {}, {.skip_special_tokens = false, .spaces_between_special_tokens = false}) {}

std::string PromptDecoder::next() {
  const size_t position = position_++;
  const size_t end = prompt_.ids.size() - prompt_.added_after;
  if (position < prompt_.added_before || position >= end) return {};
  std::string piece = detokenizer_.push(prompt_.ids[position]);
  if (position + 1 == end) piece += detokenizer_.finish();
  return piece;
}

}  // namespace tenon
