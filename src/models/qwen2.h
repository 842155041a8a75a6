#pragma once

#include "models/llama.h"

namespace tenon {

// The keys that Qwen2 and Qwen3 share: Llama's, and an optional window in the later layers.
LlamaConfig read_qwen_config(const Config& config, std::optional<int> default_head_size);

// Qwen3's norms over query and key heads, and its biases.
void read_qwen3_attention(const Config& config, LlamaConfig& qwen);

// `qwen` with experts of `expert_width` in place of most MLPs.
Model qwen3_moe_model(const Config& config, LlamaConfig qwen, const Routing& routing, int expert_width);

}  // namespace tenon
