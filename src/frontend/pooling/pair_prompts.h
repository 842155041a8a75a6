#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/json.h"
#include "frontend/pooling/input_reader.h"

namespace tenon {

// A query or a document of a request.
struct ScoredText {
  Field field;
  std::string_view text;
};

// Writes queries and documents into the prompts of a decoder that reranks. Truncation shortens the two texts,
// and never the prompt around them, whose last token is the one that is scored. It throws as InputReader
// does.
class PairPrompts {
 public:
  // With no `source`, the texts are only concatenated. The arguments must outlive it.
  PairPrompts(const Frontend& frontend, const Field& request, const ScoreTemplate* source,
              const InputReader& reader, WorkLease& lease);
  ~PairPrompts();
  PairPrompts(const PairPrompts&) = delete;
  PairPrompts& operator=(const PairPrompts&) = delete;

  // The start of a text, in at most `tokens`.
  std::string start_of(const ScoredText& text, size_t tokens) const;
  Prompt make(std::string_view query, std::string_view document, const Field& input);

 private:
  std::string render(std::string_view query, std::string_view document);
  std::vector<TokenId> encode(std::string_view query, std::string_view document, const Field& input);
  std::string shown(std::string_view text) const;
  std::string decode(InputReader::Ids ids) const;
  void check_template();
  void place_instruction(const Field& instruction);

  const Frontend& frontend_;
  const ScoreTemplate* const source_;
  const InputReader& reader_;
  WorkLease& lease_;
  std::unique_ptr<Json> variables_;
  std::optional<std::string> system_message_;
  uint64_t bytes_of_arguments_ = 0;
};

}  // namespace tenon
