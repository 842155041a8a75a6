#include "models/architectures.h"
#include "models/qwen2.h"

namespace tenon {

void read_qwen3_attention(const Config& config, LlamaConfig& qwen) {
  qwen.attention.head_norm_epsilon = qwen.norm_epsilon;
  qwen.attention.qkv_style.bias = qwen.attention.output_style.bias = config.flag("attention_bias", false);
}

// Llama with a norm over each query and key head.
Model read_qwen3(const Config& config) {
  LlamaConfig qwen = read_qwen_config(config, 128);
  read_qwen3_attention(config, qwen);
  return llama_model(qwen);
}

}  // namespace tenon
