#include "models/qwen2.h"
#include "models/architectures.h"

namespace tenon {

LlamaConfig read_qwen_config(const Config& config, std::optional<int> default_head_size) {
  LlamaConfig qwen = read_llama_config(config, {.vocab_size = 151936,
                                                .mlp_width = 22016,
                                                .max_positions = 32768,
                                                .kv_heads = 32,
                                                .head_size = default_head_size});
  if (config.flag("use_sliding_window", false)) {
    assign_windows(config, read_window(config), config.count("max_window_layers", 28, 0), qwen);
  }
  return qwen;
}

// Llama with biases on queries, keys and values.
Model read_qwen2(const Config& config) {
  LlamaConfig qwen = read_qwen_config(config, std::nullopt);
  qwen.attention.qkv_style.bias = true;
  return llama_model(qwen);
}

}  // namespace tenon
