#pragma once

#include <string>

#include <functional>
#include <set>
#include <vector>
#include "checkpoint/config.h"
#include "checkpoint/weight_source.h"
#include "graph/routing.h"
#include "nn/attention.h"
#include "nn/mlp.h"

// Settings that many architectures spell alike.
namespace tenon {

Activation read_activation(const Config& config, const std::string& key, const std::string& fallback);

// Bounded, so that a damaged file cannot make recording run away.
int read_layer_count(const Config& config, const std::string& key, int fallback);

// The counts and size of heads. Without defaults, there is a KV head for each query head, and the query heads
// share `width`.
AttentionConfig read_heads(const Config& config, int width, std::optional<int> default_kv_heads,
                           std::optional<int> default_head_size, int default_heads = 32);

// Heads that share `width`, each with its own keys and values.
AttentionConfig read_equal_heads(const Config& config, const std::string& key, int fallback, int width);

// sliding_window, or 0 if it is null.
int read_window(const Config& config, int fallback = 4096);
// The layers that layer_types gives `type` and not full_attention, or without that key those that `has_type`
// picks.
std::set<int> read_layers_of_type(const Config& config, int layers, const std::string& type,
                                  const std::function<bool(int layer)>& has_type);

// For each layer, `window` if layer_types says so, or without that key if `is_windowed` does; and otherwise
// 0.
std::vector<int> read_layer_windows(const Config& config, int layers, int window,
                                    const std::function<bool(int layer)>& is_windowed);

// The counts of experts, for which transformers has several spellings.
Routing read_routing(const Config& config, int default_experts, int default_top_k);
// Whether a layer has experts, by decoder_sparse_step and mlp_only_layers.
std::function<bool(int layer)> read_sparse_layers(const Config& config);

// transformers' own stacks under `stored`, for experts that a model reads as `single`.N.gate_proj and so on.
std::vector<StackedTensor> usual_stacks(const std::string& stored, const std::string& single,
                                        const GatedMlpConfig& expert);

// For a size that is multiplied by others.
int read_bounded(const Config& config, const std::string& key, int fallback, int most);

}  // namespace tenon
