#pragma once

#include "checkpoint/safetensors.h"

namespace tenon {

// Whether the files hold a head that is not a copy of the token embeddings.
bool has_own_head(const Safetensors& files);

}  // namespace tenon
