#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>
#include "base/json.h"
#include "base/token.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon::cli {

// Named after the flags.
struct DatasetOptions {
  std::string name;  // empty: sharegpt if there is a path, and otherwise random
  std::string path;
  int num_prompts = 1000;
  int num_warmups = 0;
  uint64_t seed = 0;
  int input_len = 1024;
  std::optional<int> output_len;  // none: the data set's own; -1: each line's output_tokens
  int prefix_len = 0;
  double range_ratio = 0;
  bool disable_shuffle = false;
  bool no_oversample = false;
  bool skip_chat_template = false;

  bool is_random() const { return name == "random" || (name.empty() && path.empty()); }
  // Throws UsageError.
  void check() const;
};

// One request of a benchmark.
struct Sample {
  std::variant<std::string, std::vector<TokenId>> prompt;
  size_t prompt_len = 0;
  size_t output_len = 0;

  Json prompt_as_json() const;
};

struct Workload {
  // Other prompts than the measured ones where there are enough, so that they do not fill the prefix cache.
  std::vector<Sample> warmups;
  std::vector<Sample> measured;
};

// How a model reads its prompts.
struct Vocabulary {
  const Tokenizer* tokenizer = nullptr;  // without one, random prompts are ids below `size`
  int size = 0;
  const ChatTemplate* chat_template = nullptr;  // for a file of prompts
};

// Throws Error.
Workload draw_workload(const DatasetOptions& options, const Vocabulary& vocabulary);

}  // namespace tenon::cli
