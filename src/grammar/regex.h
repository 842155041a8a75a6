#pragma once

#include <string_view>

#include "grammar/nfa.h"

namespace tenon::grammar {

enum class Match : bool { kWhole, kAnywhere };

// The texts that a regular expression matches, in the syntax that JavaScript and Python share. `regex` is
// valid UTF-8. Throws GrammarError.
Nfa texts_matching(std::string_view regex, Match match = Match::kWhole);

}  // namespace tenon::grammar
