#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include "nn/heads.h"

namespace tenon {

// What sentence-transformers' files in a model's folder say.
struct SentenceModules {
  Pooler pooler;
  bool normalizes = false;
  bool gives_scores = false;         // and not an embedding
  std::vector<std::string> folders;  // of the modules that have weights
};

struct SentenceSettings {
  std::optional<SentenceModules> modules;  // if any follow the transformer
  std::optional<int> max_length;

  std::optional<int> dimensions;
  std::string activation;  // of a cross-encoder's scores, as torch names it
  std::string default_prompt;
};

// Throws ModelError for a module that Tenon does not have.
SentenceSettings read_sentence_settings(const std::filesystem::path& folder);

// Whether modules.json lists one that pools or scores.
bool has_sentence_pooling(const std::filesystem::path& folder);

}  // namespace tenon
