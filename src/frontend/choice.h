#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "frontend/generation_request.h"
#include "frontend/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace tenon {

// The stop string or stop token that ended a choice; neither for an end-of-sequence token.
using StopReason = std::variant<std::monostate, std::string, TokenId>;

// One choice's whole output, or a part of it.
struct ChoiceOutput {
  int index = 0;  // its prompt's index times n, plus its place among that prompt's choices
  std::string text;
  std::vector<TokenId> tokens;
  // If log-probabilities were asked for, these have an entry for each token. The pieces join to the text
  // followed by the stop string or stop token that ended it.
  std::vector<PositionLogprobs> logprobs;
  std::vector<std::string> pieces;
  // In the first part only.
  std::vector<PositionLogprobs> prompt_logprobs;
  int cached_tokens = 0;

  std::optional<FinishReason> finish;
  StopReason stop_reason;
  std::string error;
};

// Turns the engine's updates for one sequence into text, and ends it at a stop string. It runs on the
// engine's thread. Its arguments must outlive it.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Frontend& frontend, const GenerationRequest& request, const Prompt& prompt,
                const StopStrings& stops);

  void append(RequestUpdate&& update, ChoiceOutput& out);

 private:
  // Both return the stop string that ended the text, if one did.
  const std::string* append_token(TokenId token, bool is_stop_token, ChoiceOutput& out);
  const std::string* flush(ChoiceOutput& out);

  StopReason reason_for(TokenId stop_token) const;

  const Frontend& frontend_;
  const GenerationRequest& request_;
  std::optional<Detokenizer> detokenizer_;
  StopScanner scanner_;
  int count_ = 0;
};

}  // namespace tenon
