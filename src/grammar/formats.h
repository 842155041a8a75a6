#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tenon::grammar {

// A regular expression for the whole of a string in one of JSON Schema's formats, or of pydantic's. Any other
// format is an annotation, and has none.
std::optional<std::string> regex_of_format(std::string_view format);

}  // namespace tenon::grammar
