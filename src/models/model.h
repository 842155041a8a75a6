#pragma once

#include <string>

#include "base/dtype.h"
#include "checkpoint/config.h"
#include "nn/scope.h"

namespace tenon {

// All that is known of a model from its configuration.
struct Model {
  int vocab_size = 0;
  int max_length = 0;
  Forward forward;
  // With longrope: the longest --max-model-len for which the short factors are used.
  std::optional<int> short_rope_length;
  std::string architecture;
  DType dtype = DType::kF32;  // the checkpoint's
};

// Throws ModelError if the architecture is unsupported or the configuration is wrong.
Model read_model(const Config& config);

// One for each architecture, each in its own file.
Model read_gpt2(const Config& config);
Model read_llama(const Config& config);
Model read_mistral(const Config& config);
Model read_phi3(const Config& config);
Model read_phi3_small(const Config& config);
Model read_qwen2(const Config& config);
Model read_qwen3(const Config& config);

}  // namespace tenon
