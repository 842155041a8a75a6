#pragma once

#include "text/template/builtins.h"

namespace tenon::jinja {

// transformers' tojson filter, which is Python's json.dumps. Unlike Jinja's own, it leaves HTML and
// non-ASCII characters alone, and keeps the order of keys.
Value to_json(const Call& call);

}  // namespace tenon::jinja
