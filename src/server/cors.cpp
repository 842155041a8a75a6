#include "server/cors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "frontend/limits.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// Browsers do not take a wildcard from a server that takes credentials.
HttpHeaders origin_headers(const ServerOptions& options, std::string_view origin) {
  if (has(options.allowed_origins, "*") && !options.allow_credentials) {
    return {{"Access-Control-Allow-Origin", "*"}};
  }
  HttpHeaders headers{{"Vary", "Origin"}};
  if (allows_origin(options, origin)) headers.emplace_back("Access-Control-Allow-Origin", origin);
  if (options.allow_credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

std::string plain_name(std::string_view text) {
  std::string name;
  for (const unsigned char letter : text) {
    if (letter != ' ' && letter != '\t') name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

bool allows_headers(Names allowed, std::string_view asked) {
  std::ranges::transform(allowed, allowed.begin(), plain_name);
  while (!asked.empty()) {
    const size_t end = std::min(asked.find(','), asked.size());
    if (!has(allowed, plain_name(asked.substr(0, end)))) return false;
    asked.remove_prefix(std::min(end + 1, asked.size()));
  }
  return true;
}

}  // namespace

bool allows_origin(const ServerOptions& options, std::string_view origin) {
  return origin.size() <= kMaxPhraseBytes &&
         (has(options.allowed_origins, "*") || has(options.allowed_origins, origin));
}

HttpResponse answer_preflight(const ServerOptions& options, std::string_view origin, std::string_view method,
                              std::string_view headers) {
  HttpResponse response{
      .body = "OK", .content_type = "text/plain; charset=utf-8", .headers = origin_headers(options, origin)};
  std::vector<std::string_view> refused;
  if (!allows_origin(options, origin)) refused.emplace_back("origin");

  const Names methods = has(options.allowed_methods, "*")
                            ? Names{"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"}
                            : options.allowed_methods;
  response.headers.emplace_back("Access-Control-Allow-Methods", fmt::to_string(fmt::join(methods, ", ")));
  response.headers.emplace_back("Access-Control-Max-Age", "600");
  if (!has(methods, method)) refused.emplace_back("method");

  if (!has(options.allowed_headers, "*")) {
    Names names{"Accept", "Accept-Language", "Content-Language", "Content-Type"};
    for (const std::string& name : options.allowed_headers) {
      if (!has(names, name)) names.push_back(name);
    }
    std::ranges::sort(names);
    response.headers.emplace_back("Access-Control-Allow-Headers", fmt::to_string(fmt::join(names, ", ")));
    if (!allows_headers(std::move(names), headers)) refused.emplace_back("headers");
  } else if (!headers.empty()) {
    response.headers.emplace_back("Access-Control-Allow-Headers", headers);
  }

  if (!refused.empty()) {
    response.status = 400;
    response.body = fmt::format("Disallowed CORS {}", fmt::join(refused, ", "));
  }
  return response;
}

HttpHeaders cors_headers(const ServerOptions& options, std::string_view origin) {
  if (origin.empty()) return {};
  HttpHeaders headers = origin_headers(options, origin);
  headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
  return headers;
}

}  // namespace tenon
