#pragma once

#include <string_view>

#include "flags/options.h"
#include "server/http.h"

namespace tenon {

bool allows_origin(const ServerOptions& options, std::string_view origin);

// Which other sites' pages may call the server, by the rules that vLLM has from Starlette.
// `origin`, `method` and `headers` are the values of Origin and of the two Access-Control-Request headers.
HttpResponse answer_preflight(const ServerOptions& options, std::string_view origin, std::string_view method,
                              std::string_view headers);

// For the response to any other request.
HttpHeaders cors_headers(const ServerOptions& options, std::string_view origin);

}  // namespace tenon
