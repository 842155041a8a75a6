#pragma once

#include "models/llama.h"

namespace tenon {

// The keys that Qwen2 and Qwen3 share: Llama's, and an optional window in the later layers.
LlamaConfig read_qwen_config(const Config& config, std::optional<int> default_head_size);

}  // namespace tenon
