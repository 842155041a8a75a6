#include "server/errors.h"

#include "frontend/document.h"
#include "frontend/token_text.h"
#include "server/json_writer.h"

namespace tenon {
namespace {

std::string_view type_of(int status) {
  if (status == 401) return "AuthenticationError";
  if (status == 403) return "PermissionDeniedError";
  if (status == 404) return "NotFoundError";
  if (status == 503) return "ServiceUnavailableError";
  return status < 500 ? "BadRequestError" : "InternalServerError";
}

std::string_view anthropic_type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

}  // namespace

HttpResponse error_response(int status, std::string_view message, std::string_view param) {
  // The pool does not count errors, and a template's own message may hold a whole conversation.
  constexpr size_t kLongestMessage = 1024;
  message = message.substr(0, kLongestMessage);
  JsonWriter json;
  // Messages quote the request, which may be any bytes or be cut in the middle of a character.
  json.begin_object().key("error").begin_object().member("message", repair_utf8(message));
  json.member("type", type_of(status)).key("param");
  param.empty() ? json.value(nullptr) : json.value(repair_utf8(param));
  json.member("code", status).end_object().end_object();
  HttpResponse response{.status = status, .body = json.take()};
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

bool is_anthropic_route(std::string_view path) {
  return path == "/v1/messages" || path.starts_with("/v1/messages/");
}

HttpResponse in_anthropic_form(HttpResponse response) {
  if (response.status < 400 || response.content_type != "application/json") return response;
  const Document usual(response.body, "The error");
  JsonWriter json;
  json.begin_object().member("type", "error").key("error").begin_object();
  json.member("type", anthropic_type_of(response.status))
      .member("message", usual.root()["error"]["message"].text());
  // On this code, Anthropic's SDK goes back to sending whole conversations.
  if (usual.root()["error"]["param"].string_or("") == "thread") {
    json.key("details").begin_object().member("error_code", "thread_unsupported_request").end_object();
  }
  response.body = json.end_object().end_object().take();
  return response;
}

}  // namespace tenon
