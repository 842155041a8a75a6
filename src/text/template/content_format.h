#pragma once

#include "text/template/syntax.h"

namespace tenon::jinja {

// Whether some loop runs over a message's content. This is the rule of vLLM's "auto" content format, so
// a model is given the same form of message by both. It goes by names, and ignores scopes.
bool loops_over_content(const Block& program);

}  // namespace tenon::jinja
