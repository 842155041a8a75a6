#pragma once

#include <string>

#include "checkpoint/config.h"
#include "nn/attention.h"

// Settings that many architectures spell alike.
namespace tenon {

Activation read_activation(const Config& config, const std::string& key, const std::string& fallback);

// Bounded, so that a damaged file cannot make recording run away.
int read_layer_count(const Config& config, const std::string& key, int fallback);

// The counts and size of heads. Without defaults, there is a KV head for each query head, and the query heads
// share `width`.
AttentionConfig read_heads(const Config& config, int width, std::optional<int> default_kv_heads,
                           std::optional<int> default_head_size);

// Heads that share `width`, each with its own keys and values.
AttentionConfig read_equal_heads(const Config& config, const std::string& key, int fallback, int width);

// For a size that is multiplied by others.
int read_bounded(const Config& config, const std::string& key, int fallback, int most);

}  // namespace tenon
