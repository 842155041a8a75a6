#pragma once

#include <optional>
#include <string_view>

#include "server/http.h"

// The page at /, its parts under /page/, and /openapi.json. They are compiled in and say nothing about the
// model.
namespace tenon {

bool is_page_file(std::string_view path);

// Empty if `path` is not one of them.
std::optional<HttpResponse> built_in_file(std::string_view path);

}  // namespace tenon
