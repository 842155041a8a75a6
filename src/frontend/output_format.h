#pragma once

#include <cstdint>
#include <string>

namespace tenon {

// What a reply has to match.
struct OutputFormat {
  enum class Kind : uint8_t { kJsonSchema, kRegex, kGrammar };

  Kind kind = Kind::kJsonSchema;
  std::string text;
  std::string field;  // the request's, to blame if it cannot be compiled
};

}  // namespace tenon
