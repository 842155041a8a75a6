#pragma once

#include "models/model.h"

namespace tenon {

// Gives each of a program's matrices the format that the checkpoint has it in, or else the one that
// `arrangement` asks for. Throws ModelError if layers that share a product have different formats.
void assign_formats(const Model& model, const Arrangement& arrangement, Program& program);

// Whether its format is the checkpoint's, and not one that is made as it loads.
bool is_stored_quantized(const Model& model, const Weight& weight);

}  // namespace tenon
