#pragma once

#include <string>

#include "grammar/source.h"

namespace tenon {

// What a reply has to match.
struct OutputFormat {
  // A reply that is one text of this kind.
  static OutputFormat of(grammar::Format::Kind kind, std::string text, std::string field) {
    return {{{{kind, std::move(text)}}, {{.exits = {{.next = 1}}}, {.may_end = true}}}, std::move(field)};
  }

  grammar::Source source;
  std::string field;  // the request's, to blame if it cannot be compiled

  bool is_json() const { return source.formats.front().kind == grammar::Format::Kind::kJsonSchema; }
  // The top-level field in which `field` lies.
  std::string top_field() const { return field.substr(0, field.find_first_of(".[")); }
};

}  // namespace tenon
