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

// Where a token stands in its choice.
enum class Place { kInside, kLast, kStopToken };

// One choice's whole output, or a part of it. It holds ids and no text, since a token's text can be a hundred
// times the size of its id: a ChoiceDecoder makes the text as it is needed.
struct ChoiceOutput {
  int index = 0;  // its prompt's index times n, plus its place among that prompt's choices
  std::vector<TokenId> tokens;
  std::vector<PositionLogprobs> logprobs;  // one for each token, if asked for
  // In the first part only.
  std::vector<PositionLogprobs> prompt_logprobs;
  int cached_tokens = 0;

  Place last_place = Place::kInside;
  std::optional<FinishReason> finish;
  StopReason stop_reason;
  std::string error;          // with kError or kBadMedia; with kAbort, if it was not cancelled
  std::string blamed;         // the request's field, if the error is its fault
  std::vector<float> pooled;  // of a request that pools, which has no tokens
  std::vector<float> probed;  // see Probe

  bool failed() const { return finish && finish != FinishReason::kStop && finish != FinishReason::kLength; }
  Place place_of(size_t token) const { return token + 1 == tokens.size() ? last_place : Place::kInside; }
};

// Turns one choice's tokens into text, which ends at a stop string. A copy goes on from the same point. Its
// arguments must outlive it.
class ChoiceDecoder {
 public:
  struct Decoded {
    std::string text;  // what has become safe to show
    // The token's own text. These join to the whole text, and the stop string or stop token that ended it.
    std::string piece;
    const std::string* stop = nullptr;  // the stop string that it completes
  };

  ChoiceDecoder(const Frontend& frontend, const GenerationRequest& request, const Prompt& prompt,
                const StopStrings& stops);

  Decoded push(TokenId token, Place place);

 private:
  const Tokenizer* tokenizer_;
  const GenerationRequest* request_;
  std::optional<Detokenizer> detokenizer_;
  StopScanner scanner_;
  int count_ = 0;
};

}  // namespace tenon
