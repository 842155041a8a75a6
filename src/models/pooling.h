#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>
#include "base/token.h"
#include "graph/pool_method.h"

namespace tenon {

// What --runner, --convert and --pooler-config say of the model. The rest of the last is the front end's.
struct PoolingOptions {
  enum class Runner : uint8_t { kAuto, kGenerate, kPooling };
  enum class Convert : uint8_t { kAuto, kNothing, kEmbed, kClassify };

  Runner runner = Runner::kAuto;
  Convert convert = Convert::kAuto;
  std::optional<PoolMethod> method;
  // The ids of config.json's classifier_from_token, which only the tokenizer knows. A plan needs none.
  std::vector<TokenId> label_tokens;

  static auto fields(auto& self) {
    auto& [runner, convert, method, label_tokens] = self;
    return std::tie(runner, convert, method, label_tokens);
  }
};

// What a model that pools gives, and what its files ask of those who call it.
struct Pooling {
  enum class Output : uint8_t { kEmbedding, kClasses };
  // What use_activation stands for. The engine never applies it.
  enum class Activation : uint8_t { kIdentity, kNormalize, kSigmoid, kSoftmax };

  Output output = Output::kEmbedding;
  PoolMethod method = PoolMethod::kLast;
  int width = 0;  // of a row; it is known once the model is planned
  Activation activation = Activation::kNormalize;
  bool activates = true;   // unless the request or --pooler-config says otherwise
  bool per_token = false;  // whether it was trained to classify each token

  bool is_decoder = false;

  std::vector<std::string> labels;  // of the classes, if config.json names them
  bool is_matryoshka = false;
  std::vector<int> matryoshka_dimensions;  // empty if any will do
  std::optional<int> default_dimensions;

  // The rest is the engine's.
  bool takes_whole_texts = false;      // no step may end inside one, and none begins from the prefix cache
  bool subtracts_first_label = false;  // its one score is the second label's logit less the first's
  bool has_second_segment = false;     // whether a pair's texts get different segment ids
  bool lacks_label_tokens = false;     // so it can be planned, and not run
  // RoBERTa's positions count the tokens that are not this one, from the next entry on.
  std::optional<TokenId> padding_token;
  std::vector<std::string> notes;  // for the plan
};

}  // namespace tenon
