#pragma once

#include <string_view>

#include "text/template/syntax.h"

namespace tenon::jinja {

// Throws TemplateError, whose message begins with the line.
Block parse_template(std::string_view source);

}  // namespace tenon::jinja
