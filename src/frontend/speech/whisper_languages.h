#pragma once

#include <span>
#include <string_view>

namespace tenon {

struct Language {
  std::string_view code;  // as in the token <|de|>
  std::string_view name;
};

// Every language that some Whisper has a token for, English first.
std::span<const Language> whisper_languages();

// By code, by name or by token, in any case. A region after the code, as in en-US, is dropped. Null if there
// is none.
const Language* find_language(std::string_view spelling);

}  // namespace tenon
