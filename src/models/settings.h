#pragma once

#include <string>

#include "checkpoint/config.h"
#include "graph/ops.h"

// Settings that many architectures spell alike.
namespace tenon {

Activation read_activation(const Config& config, const std::string& key, const std::string& fallback);

// Bounded, so that a damaged file cannot make recording run away.
int read_layer_count(const Config& config, const std::string& key, int fallback);

}  // namespace tenon
