#include "server/gate.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "frontend/limits.h"
#include "server/cors.h"
#include "server/errors.h"
#include "server/request_log.h"

namespace tenon {
namespace {

bool is_part_of_page(std::string_view path) { return path == "/" || path.starts_with("/page/"); }

bool is_preflight(const net::RequestParser& head) {
  return head.method() == "OPTIONS" && !head.header("Origin").empty() &&
         !head.header("Access-Control-Request-Method").empty();
}

// A page may post a form, or plain text, to any site without asking it first. A key is proof that it did ask.
bool is_from_foreign_page(const ServerOptions& options, const net::RequestParser& head) {
  const std::string_view origin = head.header("Origin");
  if (origin.empty() || head.method() == "GET" || head.method() == "HEAD" || !options.api_keys.empty())
    return false;
  const size_t scheme_end = origin.find("://");
  const bool is_own = head.header("Sec-Fetch-Site") == "same-origin" ||
                      (scheme_end != std::string_view::npos &&
                       boost::iequals(origin.substr(scheme_end + 3), head.header("Host")));
  return !is_own && !allows_origin(options, origin);
}

// A site can point its own name at 127.0.0.1, which gives its pages this server's origin. It cannot take over
// an address, or localhost.
bool has_foreign_host(const ServerOptions& options, std::string_view host) {
  const bool is_private =
      options.uds.empty() && options.api_keys.empty() &&
      (options.host.starts_with("127.") || options.host == "::1" || options.host == "localhost");
  if (!is_private && options.allowed_hosts.empty()) return false;
  const std::string_view name = host.substr(0, host.find(':'));
  if (host.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos) return false;
  return !boost::iequals(name, "localhost") && !boost::iends_with(name, ".localhost") &&
         std::ranges::none_of(options.allowed_hosts, [&](const std::string& allowed) {
           return allowed == "*" || boost::iequals(allowed, name) || boost::iequals(allowed, host);
         });
}

}  // namespace

Gate::Gate(const ServerOptions& options)
    : options_(options), keys_(options.api_keys), root_path_(options.root_path) {
  while (root_path_.ends_with('/')) root_path_.pop_back();
  if (!root_path_.empty() && !root_path_.starts_with('/')) root_path_.insert(0, 1, '/');
}

HttpRequest Gate::read_head(const net::RequestParser& head) const {
  // Some proxies take the prefix off, and some leave it on.
  std::string_view path = head.path();
  if (path.starts_with(root_path_) && path.substr(root_path_.size()).starts_with('/')) {
    path.remove_prefix(root_path_.size());
  }
  const std::string_view id = head.header("X-Request-Id");
  const bool has_id = !id.empty() && id.size() <= kMaxPhraseBytes;
  // Nothing that is cut short here could be valid, and a waiting request does not hold a second whole head.
  const auto short_copy = [](std::string_view text) { return std::string(text.substr(0, kMaxPhraseBytes)); };
  return {.method = short_copy(head.method() == "HEAD" ? "GET" : head.method()),
          .path = short_copy(path),
          .query = short_copy(head.query()),
          .request_id = has_id ? std::string(id) : random_id(),
          .id_is_clients = has_id,
          .trace_parent = short_copy(head.header("traceparent")),
          .content_type = short_copy(head.header("Content-Type")),
          .api_key = keys_.identify(head.header("Authorization"), head.header("x-api-key"))};
}

HttpHeaders Gate::response_headers(const net::RequestParser& head, const HttpRequest& request) const {
  HttpHeaders headers = cors_headers(options_, is_preflight(head) ? "" : head.header("Origin"));
  headers.emplace_back("X-Request-Id", request.request_id);
  if (is_anthropic_route(request.path)) headers.emplace_back("request-id", request.request_id);
  return headers;
}

std::optional<HttpResponse> Gate::screen(const net::RequestParser& head, const HttpRequest& request) const {
  if (const std::string_view host = head.header("Host"); has_foreign_host(options_, host)) {
    return error_response(
        403,
        fmt::format("This server does not answer to the name {:.100}; --allowed-hosts can add it", host));
  }
  if (is_preflight(head)) {
    return answer_preflight(options_, head.header("Origin"), head.header("Access-Control-Request-Method"),
                            head.header("Access-Control-Request-Headers"));
  }
  if (is_from_foreign_page(options_, head)) {
    return error_response(
        403, fmt::format("Pages of {:.100} may not call this server; --allowed-origins can add that origin",
                         head.header("Origin")));
  }
  // The page's links are relative, so its address has to end in a slash.
  if (!root_path_.empty() && request.path == root_path_ && options_.serve_docs) {
    return HttpResponse{.status = 307, .content_type = "", .headers = {{"Location", root_path_ + "/"}}};
  }
  // A body takes room in the host pool, wherever it is sent.
  const bool is_open =
      head.done() && (is_probe(request.path) || (options_.serve_docs && is_part_of_page(request.path)));
  if (!is_open && !request.api_key) {
    return error_response(
        401, "This server needs one of its API keys, as `Authorization: Bearer KEY` or `x-api-key: KEY`");
  }
  if (const size_t size = head.header("X-Request-Id").size(); size > kMaxPhraseBytes) {
    return error_response(
        400, fmt::format("X-Request-Id has {} bytes, and the limit is {}", size, kMaxPhraseBytes));
  }
  return std::nullopt;
}

bool is_probe(std::string_view path) { return path == "/health" || path == "/ping" || path == "/metrics"; }

}  // namespace tenon
