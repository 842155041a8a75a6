#pragma once

#include <map>
#include <string>
#include "checkpoint/safetensors.h"

namespace tenon {

// Replaces the tensors that `stack` describes with one for each layer of each expert. Throws ModelError.
void unstack(const StackedTensor& stack, std::map<std::string, FileTensor>& tensors);

}  // namespace tenon
