#include "server/errors.h"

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

}  // namespace tenon
