#pragma once

#include <string>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// SentencePiece's way of writing spaces, whose settings the pre-tokenizer and the decoder share.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  explicit Metaspace(const Field& step) : mark(step["replacement"].character()) {
    // Older files have add_prefix_space in place of a scheme.
    const bool add_prefix_space = step["add_prefix_space"].boolean_or(true);
    const std::string scheme = step["prepend_scheme"].string_or("always");
    if (scheme != "always" && scheme != "first" && scheme != "never") {
      step["prepend_scheme"].unsupported("always, first, never");
    }
    if (add_prefix_space && scheme != "never")
      prepend = scheme == "first" ? Prepend::kFirst : Prepend::kAlways;
  }

  std::string mark;
  Prepend prepend = Prepend::kNever;
};

}  // namespace tenon::tokenization
