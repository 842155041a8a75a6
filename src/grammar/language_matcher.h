#pragma once

#include "grammar/matcher.h"

namespace tenon::grammar {

// The automata that matchers have built so far, with the masks of their states. Those unused the longest are
// dropped, which costs only time.
class Automata;
std::shared_ptr<Automata> make_automata();

std::shared_ptr<Compiled> compiled_from(Language language, std::shared_ptr<const TokenTrie> tokens,
                                        std::shared_ptr<Automata> automata);

}  // namespace tenon::grammar
