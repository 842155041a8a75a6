#pragma once

#include <vector>

#include "flags/flags.h"

// The groups of the table that concern serving rather than the engine.
namespace tenon {

std::vector<Flag> output_flags();
std::vector<Flag> lora_flags();
std::vector<Flag> server_flags();
std::vector<Flag> access_flags();
std::vector<Flag> log_flags();

}  // namespace tenon
