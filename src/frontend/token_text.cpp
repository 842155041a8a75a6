#include "frontend/token_text.h"

#include <algorithm>

#include "text/tokenizer/detokenizer.h"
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

std::vector<std::string> prompt_pieces(const Tokenizer& tokenizer, const Prompt& prompt) {
  std::span<const TokenId> written = prompt.ids;
  if (prompt.text) {
    const std::vector<TokenId> bare = tokenizer.encode(*prompt.text, false);
    if (const auto found = std::ranges::search(written, bare); found.size() == bare.size()) written = found;
  }
  std::vector<std::string> pieces(written.data() - prompt.ids.data());
  Detokenizer detokenizer(tokenizer, {},
                          {.skip_special_tokens = false, .spaces_between_special_tokens = false});
  for (const TokenId id : written) pieces.push_back(detokenizer.push(id));
  if (!written.empty()) pieces.back() += detokenizer.finish();
  pieces.resize(prompt.ids.size());
  return pieces;
}

}  // namespace tenon
