#pragma once

#include "base/json.h"
#include "grammar/schema.h"

namespace tenon::grammar {

// Reads `root` and all that it refers to. Keywords that JSON Schema does not define are annotations. Throws
// GrammarError, which names the keyword and its place. It makes no Json, and so may run under a Budget.
const Schema* read_schema(const Json& root, SchemaStore& store);

}  // namespace tenon::grammar
