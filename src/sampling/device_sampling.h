#pragma once

#include <vector>

#include "graph/step.h"
#include "sampling/sampler.h"

namespace tenon {

// Describes one request's sampling for a device. Those that need the whole row on the host are left to the
// Sampler: grammars, allowed tokens, bad words, long lists of log-probabilities, and more than kMostEdits
// penalised tokens. The choice depends on the request alone, so that its bits do too.
class DeviceSampling {
 public:
  // For the token after inputs.tokens, the last of which may be a sampled_token. Calls must come in order.
  void add_sample(const SampleInputs& inputs, int vocab_size, Step& step);
  static void add_score(TokenId token, int listed, Step& step);

 private:
  // False if there are too many.
  bool catch_up(const SampleInputs& inputs, int vocab_size);
  LogitEdit* edit_of(TokenId token);

  std::vector<LogitEdit> edits_;  // by token
  size_t counted_ = 0;            // tokens
  bool too_many_ = false;
};

// What a device reports, as Sampler::logprobs would.
PositionLogprobs logprobs_of(const Sampled& sampled, int listed, int vocab_size);

}  // namespace tenon
