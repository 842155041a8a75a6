#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace tenon::grammar {

// docs/structured-output.md lists these.
constexpr size_t kMaxSchemaBytes = size_t{2} << 20;
constexpr size_t kMaxSourceBytes = size_t{256} << 10;  // of any other kind
constexpr std::chrono::seconds kMaxCompileTime{10};    // of the thread's own CPU time
constexpr int64_t kMaxCompileBytes = int64_t{48} << 20;
constexpr uint64_t kCacheBytes = uint64_t{32} << 20;

// The message says why, and reads on from "... cannot be used: ".
class GrammarError : public Error {
 public:
  using Error::Error;
};

// A stretch of a reply, such as its reasoning, and the ways out of it.
struct Passage {
  enum class Filling : uint8_t { kNothing, kSpaces, kAnyText };
  struct Exit {
    std::string marker;  // which is written to take it; if it is empty, `value` is
    int value = 0;
    int next = 0;  // a passage

    auto operator<=>(const Exit&) const = default;
  };

  Filling filling = Filling::kNothing;
  bool may_end = false;
  std::vector<Exit> exits;

  auto operator<=>(const Passage&) const = default;
};

// Some texts, as a client describes them.
struct Format {
  enum class Kind : uint8_t { kJsonSchema, kRegex, kGrammar, kChoice };

  // How an object that satisfies a schema is written. All but JSON are for the arguments of a call, and the
  // passage that follows them must be left by a marker.
  enum class Notation : uint8_t { kJson, kQwenTags, kGlmTags, kGemma, kPython };

  Kind kind = Kind::kJsonSchema;
  std::string text;  // for kChoice, a JSON array of strings
  std::string name;  // for messages, if it is one of several
  Notation notation = Notation::kJson;

  auto operator<=>(const Format&) const = default;
};

// What a whole reply must be.
struct Source {
  std::vector<Format> formats;
  // The reply begins in the first, and their exits' values are indices of formats. A kGrammar is always the
  // only format. Its passages are ignored, except that it waits for the first's marker if that has any text.
  std::vector<Passage> passages;
  // For JSON. Without either, the model chooses the white space.
  bool fixed_whitespace = false;
  std::optional<std::string> whitespace_pattern;

  bool is_context_free() const { return formats.front().kind == Format::Kind::kGrammar; }
  size_t text_bytes() const {
    size_t bytes = 0;
    for (const Format& format : formats) bytes += format.text.size();
    return bytes;
  }
  auto operator<=>(const Source&) const = default;
};

}  // namespace tenon::grammar
