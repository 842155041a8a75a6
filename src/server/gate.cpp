#include "server/gate.h"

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
          .request_id = has_id ? std::string(id) : random_id(),
          .id_is_clients = has_id,
          .trace_parent = short_copy(head.header("traceparent")),
          .content_type = short_copy(head.header("Content-Type"))};
}

HttpHeaders Gate::response_headers(const net::RequestParser& head, const HttpRequest& request) const {
  HttpHeaders headers = cors_headers(options_, is_preflight(head) ? "" : head.header("Origin"));
  headers.emplace_back("X-Request-Id", request.request_id);
  return headers;
}

std::optional<HttpResponse> Gate::screen(const net::RequestParser& head, const HttpRequest& request) const {
  if (is_preflight(head)) {
    return answer_preflight(options_, head.header("Origin"), head.header("Access-Control-Request-Method"),
                            head.header("Access-Control-Request-Headers"));
  }
  // The page's links are relative, so its address has to end in a slash.
  if (!root_path_.empty() && request.path == root_path_ && options_.serve_docs) {
    return HttpResponse{.status = 307, .content_type = "", .headers = {{"Location", root_path_ + "/"}}};
  }
  // A body takes room in the host pool, wherever it is sent.
  const bool is_open =
      head.done() && (is_probe(request.path) || (options_.serve_docs && is_part_of_page(request.path)));
  if (!is_open && !keys_.admit(head.header("Authorization"))) {
    return error_response(401, "This server needs one of its API keys, as `Authorization: Bearer KEY`");
  }
  if (const size_t size = head.header("X-Request-Id").size(); size > kMaxPhraseBytes) {
    return error_response(
        400, fmt::format("X-Request-Id has {} bytes, and the limit is {}", size, kMaxPhraseBytes));
  }
  return std::nullopt;
}

bool is_probe(std::string_view path) { return path == "/health" || path == "/ping" || path == "/metrics"; }

}  // namespace tenon
