#pragma once

#include "checkpoint/safetensors.h"

namespace tenon {

// The table of tokens, or null.
const FileTensor* find_embeddings(const Safetensors& files);

// Whether the files hold a head that is not a copy of the token embeddings.
bool has_own_head(const Safetensors& files);

}  // namespace tenon
