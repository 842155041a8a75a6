#include "models/architectures.h"
#include "models/qwen2.h"
#include "models/qwen_vision.h"
#include "models/settings.h"

namespace tenon {
namespace {

constexpr RopeSections kQwen3Sections{24, 20, 20, true};

// Qwen2.5-VL's published files have the language model's settings at the top.
Config text_of(const Config& config) {
  const Config text = config.has("text_config") ? config.part("text_config") : config;
  return config.flag("tie_word_embeddings", false) ? text.with_flag("tie_word_embeddings", true) : text;
}

Model with_both_spellings(Model model) {
  model.aliases.push_back({"model.", "model.language_model."});
  return model;
}

// `complete` makes the language model.
template <typename Complete>
Model read_qwen3_family(const Config& config, LlamaDefaults defaults, const Complete& complete) {
  const Config text = text_of(config);
  defaults.vocab_size = 151936;
  defaults.max_positions = 128000;
  defaults.rope = {.default_base = 500000, .sections = kQwen3Sections};
  LlamaConfig qwen = read_llama_config(text, defaults);
  read_qwen3_attention(text, qwen);
  const std::vector<int> deepstack_blocks = read_deepstack_blocks(config);
  qwen.deepstack_layers = static_cast<int>(deepstack_blocks.size());
  Model model = with_both_spellings(complete(text, qwen));
  add_qwen3_tower(config, qwen.width, deepstack_blocks, {}, model);
  return model;
}

}  // namespace

Model read_qwen2_5_vl(const Config& config) {
  const Config text = text_of(config);
  LlamaConfig qwen = read_llama_config(text, {.vocab_size = 152064,
                                              .width = 8192,
                                              .mlp_width = 29568,
                                              .max_positions = 32768,
                                              .norm_epsilon = 1e-5,
                                              .kv_heads = 8,
                                              .rope = {.default_base = 1e6, .sections = {16, 24, 24}},
                                              .layers = 80,
                                              .heads = 64});
  qwen.attention.qkv_style.bias = true;
  if (text.flag("use_sliding_window", false)) {
    assign_windows(text, read_window(text), text.count("max_window_layers", 80, 0), qwen);
  }
  Model model = with_both_spellings(llama_model(qwen));
  add_qwen2_5_tower(config, qwen.width, model);
  return model;
}

Model read_qwen3_vl(const Config& config) {
  return read_qwen3_family(config, {.mlp_width = 22016, .kv_heads = 32, .head_size = 128},
                           [](const Config& /*text*/, const LlamaConfig& qwen) { return llama_model(qwen); });
}

Model read_qwen3_vl_moe(const Config& config) {
  const auto complete = [](const Config& text, const LlamaConfig& qwen) {
    const int expert_width = text.count("moe_intermediate_size", 1408);
    Model model = qwen3_moe_model(text, qwen, read_routing(text, 60, 4), expert_width);
    // The published stacks have their inputs first, and transformers now saves them the other way.
    for (StackedTensor& stack : model.stacked_tensors) {
      stack.transposed = true;
      stack.inputs = stack.layers.size() == 1 ? expert_width : qwen.width;
    }
    return model;
  };
  return read_qwen3_family(
      config, {.width = 2048, .mlp_width = 5632, .kv_heads = 16, .layers = 24, .heads = 16}, complete);
}

}  // namespace tenon
