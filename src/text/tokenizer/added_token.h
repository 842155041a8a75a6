#pragma once

#include <string>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// A token that is found in the text as a whole, ahead of the model.
struct AddedToken {
  // From a string, or from an object with `content` and flags.
  static AddedToken read(const Field& field, bool special_by_default) {
    if (field.is_string()) {
      return {.content = field.string(), .special = special_by_default, .normalized = !special_by_default};
    }
    const bool is_special = field["special"].boolean_or(special_by_default);
    return {.content = field["content"].string(),
            .special = is_special,
            .normalized = field["normalized"].boolean_or(!is_special),
            .single_word = field["single_word"].boolean_or(false),
            .lstrip = field["lstrip"].boolean_or(false),
            .rstrip = field["rstrip"].boolean_or(false)};
  }

  bool operator==(const AddedToken&) const = default;

  std::string content;
  bool special = false;
  bool normalized = false;   // Looked for after the normalizer has run.
  bool single_word = false;  // Not next to a word character.
  bool lstrip = false;       // Takes in the white space before it.
  bool rstrip = false;       // Takes in the white space after it.
};

}  // namespace tenon::tokenization
