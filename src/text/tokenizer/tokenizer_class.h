#pragma once

#include <filesystem>
#include <vector>
#include "text/tokenizer/field.h"

#include <string>
#include <string_view>
#include "text/tokenizer/tokenizer_file.h"

namespace tenon::tokenization {

// The class that transformers' AutoTokenizer picks for a folder.
struct TokenizerClass {
  enum class Family { kOther, kBert, kMpNet, kRoberta, kXlmRoberta };

  explicit TokenizerClass(const std::filesystem::path& folder);

  bool is_bert() const { return family == Family::kBert || family == Family::kMpNet; }
  // The spelling of the special token with this role, which the class has a default for.
  std::string token(std::string_view role) const;

  Field config;      // tokenizer_config.json
  std::string name;  // Without one in the files, the model's type.
  Family family;
  Field default_tokens;  // by role
};

// The settings of the stages around the model.
struct Stages {
  // Those of the file.
  explicit Stages(const Field& root);

  std::vector<Field> normalizer;
  Field pre_tokenizer;
  Field post_processor;
  Field decoder;
};

// transformers' classes for encoders keep a file's vocabulary and build the rest anew from
// tokenizer_config.json, and sentence-transformers may add lowercasing. An index holds vectors that were made
// that way, so these are followed. Throws ModelError.
Stages choose_stages(const std::filesystem::path& folder, const TokenizerFile& file,
                     const TokenizerClass& named);

}  // namespace tenon::tokenization
