// Input: a byte that chooses a tokenizer and its options, and then bytes that are read as a text and as ids.
#include <array>

#include "fuzz.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

void tenon::fuzz::run(std::string_view input) {
  static const std::array tokenizers{
      Tokenizer(models_folder() / "llama3"), Tokenizer(models_folder() / "qwen2"),
      Tokenizer(models_folder() / "llama2"), Tokenizer(models_folder() / "mistral")};
  const uint8_t choice = take_byte(input);
  const Tokenizer& tokenizer = tokenizers[choice % tokenizers.size()];

  std::vector<TokenId> ids;
  for (std::string_view rest = input; !rest.empty();) {
    const int high = take_byte(rest) % 8;
    ids.push_back(256 * high + take_byte(rest));
  }
  const std::string decoded = tokenizer.decode(ids, {(choice & 4) != 0, (choice & 8) != 0});
  TENON_ASSERT(tokenization::valid_prefix_size(decoded) == decoded.size());

  try {
    ids = tokenizer.encode(input, false);
  } catch (const RequestError&) {
    TENON_ASSERT(tokenization::valid_prefix_size(input) < input.size());
    return;
  }
  const std::string text = tokenizer.decode(ids, {.skip_special_tokens = false});
  // Only the first has no normalizer and adds no space.
  TENON_ASSERT(&tokenizer != tokenizers.data() || text == input);
}
