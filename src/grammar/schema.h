#pragma once

#include <map>
#include <string>
#include <string_view>

namespace tenon::grammar {

struct PlainSchema {
  std::string text;
  // For each pattern, a schema of that alone, and the pattern as the client wrote it.
  std::map<std::string, std::string> patterns;
};

// XGrammar passes over many keywords without a word. This rewrites a JSON Schema with only those that it
// enforces, so that whatever satisfies the result satisfies the original. Throws GrammarError, which names
// the keyword and its place, where that cannot be done.
PlainSchema simplify_schema(std::string_view text);

}  // namespace tenon::grammar
