#pragma once

#include "models/llama.h"

namespace tenon {

// Qwen3-Next and Qwen3.5: recurrent layers, with a layer of gated attention after every few.
struct QwenHybridConfig {
  LlamaConfig llama;
  std::vector<StackedTensor> stacked_tensors;
};

enum class QwenHybrid : uint8_t { kDense, kMoe, kNext };

// `config` is the text model's.
QwenHybridConfig read_qwen_hybrid_config(const Config& config, QwenHybrid kind);

}  // namespace tenon
