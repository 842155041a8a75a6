#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include <string_view>
#include <vector>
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

enum class ModelKind { kBpe, kWordPiece, kUnigram };

// tokenizer.json. Its two large tables are kept out of the JSON tree, where they appear empty.
struct TokenizerFile {
  Field root;
  ModelKind kind = ModelKind::kBpe;
  Field vocab_field;  // For messages.
  std::deque<VocabEntry> vocab;
  std::vector<double> scores;  // A Unigram model's, by id.
  // Without a list, any two tokens that spell a third merge into it, and its id is the merge's rank.
  std::optional<std::deque<MergeEntry>> merges;
};

// These throw ModelError. The second reads BERT's vocab.txt, as a WordPiece model with no other stage.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);
TokenizerFile read_word_list(const std::filesystem::path& path, std::string_view unknown_token);

// The whole of a vocabulary's file. Throws ModelError, for a Git LFS pointer too.
std::string read_vocabulary_text(const std::filesystem::path& path);

// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

}  // namespace tenon::tokenization
