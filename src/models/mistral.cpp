#include "models/architectures.h"
#include "models/llama.h"

namespace tenon {

// Llama with a sliding window.
Model read_mistral(const Config& config) {
  LlamaConfig mistral =
      read_llama_config(config, {.mlp_width = 14336, .max_positions = 131072, .kv_heads = 8});
  assign_windows(config, read_window(config), 0, mistral);
  return llama_model(mistral);
}

}  // namespace tenon
