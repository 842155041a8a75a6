#pragma once

#include <cstdint>

#include "base/portable.h"
#include "base/random.h"
#include "base/token.h"

namespace tenon {

// The most tokens that a device lists with their log-probabilities.
constexpr int kMostListed = 20;

// Below this temperature, sampling is greedy.
constexpr float kGreedyBelow = 1e-5F;

// And the most whose logits it changes before a sample.
constexpr int kMostEdits = 4096;

struct LogitEdit {
  static constexpr int kUnseen = -1;

  TokenId token = 0;
  int count : 31 = kUnseen;  // in the output; 0 if it is only in the prompt
  unsigned banned : 1 = 0;   // unless no other token is left
  float bias = 0;

  bool operator==(const LogitEdit&) const = default;
};

struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;

  // Of a token that has been seen, `count` times in the output.
  TENON_PORTABLE float apply(float logit, float count) const {
    logit = logit > 0 ? logit / repetition : logit * repetition;
    return count > 0 ? logit - (frequency * count + presence) : logit;
  }
  bool operator==(const Penalties&) const = default;
};

// What a device is to make of one row of logits.
struct DeviceSample {
  enum class Kind : int32_t {
    kOnHost,  // nothing: the row itself is wanted
    kSample,
    kScore,  // of `token`
  };
  static constexpr int kNoLogprobs = -1;

  uint64_t stream = 0;  // of noise
  Kind kind = Kind::kOnHost;
  TokenId token = 0;
  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  int top_k = 0;
  int listed = kNoLogprobs;
  Penalties penalties;
  int first_edit = 0;  // in Step::edits, each of another token
  int edits = 0;
  // Whether the row's own token counts once more in the output. The host may not know it yet.
  int counts_own_token = 0;
  int unused = 0;  // so that no byte is padding

  bool operator==(const DeviceSample&) const = default;
};

// And what it made of it. Unless log-probabilities were asked for, `logprob` is the token's logit.
struct Sampled {
  struct Listed {
    TokenId token;
    float logprob;
  };

  TokenId token;
  float logprob;
  int rank;
  Listed likeliest[kMostListed];
};

// A token's noise in a sample: above 0 and below 1.
TENON_PORTABLE inline double noise_of(uint64_t stream, TokenId token) {
  return (static_cast<double>(static_cast<int64_t>(random_at(stream, token) >> 12)) + 0.5) * 0x1p-52;
}

}  // namespace tenon
