#pragma once

#include <optional>
#include <string>

#include "grammar/source.h"

namespace tenon {

// What a reply has to match.
struct OutputFormat {
  using Kind = grammar::Source::Kind;

  Kind kind = Kind::kJsonSchema;
  std::string text;
  std::string field;  // the request's, to blame if it cannot be compiled
  // As in grammar::Source.
  bool fixed_whitespace = false;
  std::optional<std::string> whitespace_pattern;

  // The top-level field in which `field` lies.
  std::string top_field() const { return field.substr(0, field.find_first_of(".[")); }
};

}  // namespace tenon
