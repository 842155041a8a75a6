#pragma once

#include <optional>
#include <string_view>

#include "flags/options.h"
#include "server/api_keys.h"
#include "server/http.h"
#include "server/net/http_syntax.h"

namespace tenon {

// What is decided from a request's head, before any of its body is read: its host and origin, --root-path and
// the API key.
class Gate {
 public:
  // `options` must outlive it. Throws UsageError.
  explicit Gate(const ServerOptions& options);

  // The request as routes see it, so far without a body.
  HttpRequest read_head(const net::RequestParser& head) const;
  // For every response to it, whoever makes that.
  HttpHeaders response_headers(const net::RequestParser& head, const HttpRequest& request) const;
  // The response, if the request is to go no further.
  std::optional<HttpResponse> screen(const net::RequestParser& head, const HttpRequest& request) const;

 private:
  const ServerOptions& options_;
  const ApiKeys keys_;
  std::string root_path_;  // empty, or with a slash only in front
};

// Whether it is a route that monitors call, again and again and without a key.
bool is_probe(std::string_view path);

}  // namespace tenon
