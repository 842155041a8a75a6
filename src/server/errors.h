#pragma once

#include <string_view>

#include "server/http.h"

namespace tenon {

// {"error": {"message", "type", "param", "code"}}. `param` is the field at fault, if one is.
HttpResponse error_response(int status, std::string_view message, std::string_view param = {});

}  // namespace tenon
