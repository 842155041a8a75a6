#pragma once

#include "checkpoint/config.h"
#include "checkpoint/head_weights.h"
#include "models/model.h"

namespace tenon {

// The EAGLE-3 head that `config` describes, as its authors publish it or in the format of speculators. Throws
// ModelError if it is not one, or is not for `model`.
DraftHead read_eagle3(const Config& config, const Model& model, HeadTables own);

}  // namespace tenon
