#pragma once

#include <cstdint>

namespace tenon {

constexpr int kMaxExperts = 1024;
constexpr int kMaxExpertsPerToken = 32;

// How a router's logits become a token's experts and their shares. Ties go to the lower index.
struct Routing {
  enum class Score : uint8_t { kSoftmax, kSigmoid };

  int experts = 0;
  int top_k = 0;
  Score score = Score::kSoftmax;
  bool normalizes = true;  // the chosen scores, so that they sum to one
  float scale = 1;         // of every share
  // The experts fall into equal groups, each rated by the sum of its two best. Only the best groups compete.
  int groups = 1;
  int top_groups = 1;
};

}  // namespace tenon
