#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

struct VocabEntry {
  std::string name;
  uint64_t id;
};

// The name that a merge makes, and how much of it is the left half.
struct MergeEntry {
  std::string joined;
  size_t left_size;
};

// tokenizer.json. Its two large tables are kept out of the JSON tree, where they appear empty.
struct TokenizerFile {
  Field root;
  Field vocab_field;  // For messages.
  std::deque<VocabEntry> vocab;
  // Without a list, any two tokens that spell a third merge into it, and its id is the merge's rank.
  std::optional<std::deque<MergeEntry>> merges;
};

// Throws ModelError.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

// The whole of a vocabulary's file. Throws ModelError, for a Git LFS pointer too.
std::string read_vocabulary_text(const std::filesystem::path& path);

}  // namespace tenon::tokenization
