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

// Writes texts into the prompt that a decoder was trained on: a query and a document if it reranks, and only
// a document, as the user's message, if it embeds. Truncation shortens the texts, and never the prompt around
// them, whose last token is the one that is pooled. It throws as InputReader does.
class PromptWriter {
 public:
  // With no `source`, the texts are only concatenated. The arguments must outlive it.
  PromptWriter(const Frontend& frontend, const Field& request, const PromptTemplate* source,
               const InputReader& reader, WorkLease& lease);
  ~PromptWriter();
  PromptWriter(const PromptWriter&) = delete;
  PromptWriter& operator=(const PromptWriter&) = delete;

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
  const PromptTemplate* const source_;
  const bool writes_pairs_;
  const InputReader& reader_;
  WorkLease& lease_;
  std::unique_ptr<Json> variables_;
  std::optional<std::string> system_message_;
};

}  // namespace tenon
