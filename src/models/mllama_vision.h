#pragma once

#include "models/model.h"

namespace tenon {

// Llama 3.2 Vision's encoder and projector, from the whole model's configuration. The placeholder is left
// unset.
Encoder read_mllama_encoder(const Config& config, int text_width);

}  // namespace tenon
