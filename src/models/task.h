#pragma once

#include <cstdint>

namespace tenon {

// What a model is for, which decides the requests that it takes.
enum class Task : uint8_t {
  kGenerate,    // continues a prompt, which may hold images or audio
  kTranscribe,  // turns exactly one clip into text
  kPool,        // turns a prompt into a vector or scores
};

}  // namespace tenon
