#pragma once

#include <string_view>

#include "server/http.h"

namespace tenon {

// {"error": {"message", "type", "param", "code"}}. `param` is the field at fault, if one is.
HttpResponse error_response(int status, std::string_view message, std::string_view param = {});

struct ApiError {
  int status;
  std::string message;
  std::string param;
};

inline HttpResponse error_response(const ApiError& error) {
  return error_response(error.status, error.message, error.param);
}

// Whether the route is Anthropic's, whose errors have another form.
bool is_anthropic_route(std::string_view path);

// One of the responses above, with {"type": "error", "error": {"type", "message"}} as its body. Others stay
// as they are.
HttpResponse in_anthropic_form(HttpResponse response);

}  // namespace tenon
