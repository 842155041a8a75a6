#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/field.h"
#include "frontend/frontend.h"

namespace tenon {

struct Prompt {
  std::vector<TokenId> ids;
  std::optional<std::string> text;  // what the ids were made from, if they were
  // How many ids the tokenizer put before and after the text. Only find_added_tokens() sets them.
  size_t added_before = 0;
  size_t added_after = 0;
  std::vector<PlacedMedia> media;
  uint64_t media_bytes = 0;  // what its items keep alive, which is counted until the engine lets go of them
  std::optional<int> second_segment;  // of a pair of texts that is pooled
};

// Tokenizer::encode, with its memory counted.
std::vector<TokenId> tokenize(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens,
                              WorkLease& lease, std::string_view field);
// The same with no special tokens, for ids that are gone before the lease is used for another text.
std::vector<TokenId> tokenize_briefly(const Tokenizer& tokenizer, std::string_view text, bool is_shielded,
                                      WorkLease& lease, std::string_view field);

void find_added_tokens(const Tokenizer& tokenizer, Prompt& prompt, WorkLease& lease);

// `prompt` as a string, strings, ids or lists of ids.
std::vector<Prompt> read_prompts(const Frontend& frontend, const Field& request, WorkLease& lease);

}  // namespace tenon
