#pragma once

#include <string>
#include <string_view>

namespace tenon::tokenization {

// Rewrites an expression for Oniguruma, which tokenizer.json assumes, to mean the same to PCRE2. Throws Error
// for a construct that the two read differently and that has no rewriting here.
std::string oniguruma_to_pcre(std::string_view source);

}  // namespace tenon::tokenization
