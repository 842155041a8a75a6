#pragma once

#include <vector>
#include "flags/flags.h"

namespace tenon {

// The group of the table for embeddings, reranking and classification.
std::vector<Flag> pooling_flags();

}  // namespace tenon
