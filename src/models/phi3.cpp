#include "models/architectures.h"
#include "models/llama.h"

namespace tenon {

// Llama with fused projections, and usually longrope.
Model read_phi3(const Config& config) {
  LlamaConfig phi = read_llama_config(config, {.vocab_size = 32064,
                                               .width = 3072,
                                               .mlp_width = 8192,
                                               .max_positions = 4096,
                                               .norm_epsilon = 1e-5,
                                               .rope = {.partial = true, .yarn_is_longrope = true}});
  phi.attention.fused_qkv = "qkv_proj";
  phi.mlp.layout = GatedMlpConfig::Layout::kHalves;
  if (config.has("sliding_window")) assign_windows(config, read_window(config), 0, phi);
  return llama_model(phi);
}

}  // namespace tenon
