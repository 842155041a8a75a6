#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

namespace tenon::grammar {

// docs/structured-output.md lists these.
constexpr size_t kMaxSourceBytes = size_t{256} << 10;
constexpr std::chrono::seconds kMaxCompileTime{10};  // of the thread's own CPU time
constexpr int64_t kMaxCompileBytes = int64_t{48} << 20;
constexpr int kCompilerThreads = 2;
constexpr uint64_t kCacheBytes = uint64_t{32} << 20;

// The message says why, and reads on from "... cannot be used: ".
class GrammarError : public Error {
 public:
  using Error::Error;
};

// A language, as a client describes it.
struct Source {
  enum class Kind : uint8_t { kJsonSchema, kRegex, kGrammar, kChoice };

  Kind kind = Kind::kJsonSchema;
  std::string text;  // for kChoice, a JSON array of strings
  // For JSON. Without either, the model chooses the white space.
  bool fixed_whitespace = false;
  std::optional<std::string> whitespace_pattern;

  auto operator<=>(const Source&) const = default;
};

}  // namespace tenon::grammar
