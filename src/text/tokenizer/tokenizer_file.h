#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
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
  std::deque<VocabEntry> vocab;
  std::deque<MergeEntry> merges;
};

// Throws ModelError.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

}  // namespace tenon::tokenization
