// Input: tokenizer.json, tokenizer_config.json and a text, with zero bytes between them.
#include "fuzz.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

void tenon::fuzz::run(std::string_view input) {
  static const ScratchFolder folder;
  folder.write("tokenizer.json", take_part(input));
  folder.write("tokenizer_config.json", take_part(input));
  try {
    const Tokenizer tokenizer(folder.path());
    const std::vector<TokenId> ids = tokenizer.encode(input, true);
    for (const TokenId id : ids) TENON_ASSERT(id >= 0 && id < tokenizer.size());
    const std::string text = tokenizer.decode(ids, {.skip_special_tokens = false});
    TENON_ASSERT(tokenization::valid_prefix_size(text) == text.size());
  } catch (const Error&) {
    return;
  }
}
