#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/added_token.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/tokenizer_class.h"

namespace tenon::tokenization {

// What transformers takes from the files beside tokenizer.json.
struct TokenizerConfig {
  // Those of tokenizer.json first, then additions and changes.
  std::vector<AddedToken> added_tokens;
  // eos_token first.
  std::vector<std::string> end_tokens;
  // Only transformers 4 let these overrule the post-processor.
  std::optional<bool> add_bos_token;
  std::optional<bool> add_eos_token;
};

// `listed` is the added_tokens of tokenizer.json. Throws ModelError.
TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder, const TokenizerClass& named_class,
                                      const Field& listed);

}  // namespace tenon::tokenization
