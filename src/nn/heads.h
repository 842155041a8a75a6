#pragma once

#include <functional>
#include <string>
#include <vector>
#include "graph/pool_method.h"
#include "nn/embedding.h"
#include "nn/linear.h"

namespace tenon {

// What comes after a model's layers: logits, or a pooled row for each text.

// One of the layers between a pooled row and the output.
struct PooledLayer {
  enum class Kind : uint8_t { kLinear, kLayerNorm };

  Kind kind = Kind::kLinear;
  std::string name;  // of its weights
  int outputs = 0;
  bool bias = false;
  Activation activation = Activation::kIdentity;
  float epsilon = 0;
};

struct Pooler {
  PoolMethod method = PoolMethod::kLast;
  std::vector<PooledLayer> layers;  // the last is linear
  // Without layers, the outputs may be a decoder's logits of these tokens.
  std::vector<TokenId> label_tokens;
};

// Ends a text encoder with the recording's pooler. The first rank alone has its few weights and its result.
Tensor pool(const Scope& root, Tensor hidden);

struct LanguageHead {
  std::function<Tensor(Tensor)> final_norm;
  Table vocabulary;
  // See adjust_logits.
  float scale = 1;
  std::vector<int> banned;
  float soft_cap = 0;
};

// Ends a decoder: with its logits, or with the recording's pooler if there is one.
Tensor language_head(const Scope& root, Tensor stream, const LanguageHead& head);

}  // namespace tenon
