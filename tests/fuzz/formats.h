#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "fuzz.h"
#include "support/grammar_walk.h"
#include "text/tokenizer/utf8.h"

namespace tenon::fuzz {

// Compiles the input as a format of this kind, and takes a few walks through its masks.
inline void follow_format(grammar::Format::Kind kind, std::string_view input) try {
  using Ending = testing::GrammarWalker::Ending;
  static testing::GrammarWalker walker(models_folder() / "llama3");
  // A request's strings are valid UTF-8.
  if (tokenization::valid_prefix_size(input) < input.size()) return;
  walker.compile(kind, std::string(input), std::chrono::milliseconds(300));
  for (uint64_t seed = 0; seed < 2; ++seed) {
    const auto [text, ending] = walker.walk(seed, 24);
    TENON_ASSERT(ending != Ending::kDeadEnd || kind == grammar::Format::Kind::kGrammar);
    if (ending != Ending::kComplete) continue;
    TENON_ASSERT(tokenization::valid_prefix_size(text) == text.size());
    if (kind != grammar::Format::Kind::kJsonSchema) continue;
    try {
      parse_json(text, "the reply");
    } catch (const JsonError& error) {
      // JSON has no largest number, and the parser has.
      TENON_ASSERT(std::string_view(error.what()).find("overflow") != std::string_view::npos);
    }
  }
} catch (const grammar::GrammarError&) {
  return;
} catch (const grammar::OverBudget&) {
  return;
}

}  // namespace tenon::fuzz
