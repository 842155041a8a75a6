#include "server/routes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "frontend/document.h"
#include "frontend/prompt/conversation.h"
#include "frontend/structured.h"
#include "frontend/unsupported.h"
#include "plan/report_json.h"
#include "server/errors.h"
#include "server/page.h"
#include "server/reply.h"
#include "server/request_log.h"
#include "server/token_routes.h"
#include "server/transcription_reply.h"

namespace tenon {
namespace {

constexpr auto kPostPaths =
    std::to_array<std::string_view>({"/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"});
constexpr std::string_view kModelPrefix = "/v1/models/";

HttpResponse wrong_method(const HttpRequest& request, std::string_view allow) {
  HttpResponse response =
      error_response(405, fmt::format("{:.100} takes {}, not {:.100}", request.path, allow, request.method));
  response.headers.emplace_back("Allow", allow);
  return response;
}

HttpResponse bad_request(const RequestError& error) {
  const std::string_view message = error.what();
  // Many clients show only the message, so it has to name the field as well.
  if (message.find(error.field()) != std::string_view::npos)
    return error_response(400, message, error.field());
  return error_response(400, fmt::format("{:.100}: {}", error.field(), message), error.field());
}

HttpResponse version() {
  return {.body = JsonWriter().begin_object().member("version", TENON_VERSION).end_object().take()};
}

// Clients differ on whether they escape the slash in a model's name.
std::string with_slashes(std::string name) {
  for (size_t at = 0; (at = std::min(name.find("%2F", at), name.find("%2f", at))) != std::string::npos;) {
    name.replace(at, 3, 1, '/');
  }
  return name;
}

}  // namespace

Routes::Routes(const Frontend& frontend, std::string root, ServerOptions options)
    : frontend_(frontend), root_(std::move(root)), options_(std::move(options)) {}

Answer Routes::handle(const HttpRequest& request, const Waker& wake) const {
  try {
    return route(request, wake);
  } catch (const PoolIsBusy&) {
    request.lease->wait(wake);
    return Postponed{};
  } catch (const PoolIsFull& error) {
    return error_response(503, error.what());
  } catch (const RequestError& error) {
    return bad_request(error);
  } catch (const std::exception& error) {
    log::error("Request {} to {} failed: {}", label_of(request), request.path, error.what());
    return error_response(500, error.what());
  }
}

Answer Routes::route(const HttpRequest& request, const Waker& wake) const {
  const std::string& path = request.path;
  if (request.method == "POST" && path.starts_with("/v1/")) {
    if (std::optional<HttpResponse> refusal = turn_away(request)) return std::move(*refusal);
  }
  if (std::ranges::count(kPostPaths, path) > 0) {
    if (request.method != "POST") return wrong_method(request, "POST");
    return post(request, wake);
  }
  if (path == "/v1/audio/transcriptions" || path == "/v1/audio/translations") {
    return request.method == "POST" ? post_speech(request, wake) : wrong_method(request, "POST");
  }
  const bool is_get = request.method == "GET";
  if (path == "/ping")
    return is_get || request.method == "POST" ? health() : wrong_method(request, "GET, HEAD, POST");

  HttpResponse response;
  if (path == "/health") {
    response = health();
  } else if (path == "/load") {
    response = load();
  } else if (path == "/metrics") {
    response = {.body = frontend_.metrics().text(), .content_type = Metrics::kContentType};
  } else if (path == "/plan") {
    response = {.body = plan_as_json(frontend_.engine().plan())};
  } else if (path == "/version") {
    response = version();
  } else if (path == "/v1/models") {
    response = models();
  } else if (path.starts_with(kModelPrefix)) {
    response = model(with_slashes(path.substr(kModelPrefix.size())));
  } else if (options_.serve_docs && is_page_file(path)) {
    response = built_in_file(path).value();
  } else {
    return error_response(404, fmt::format("There is no route {:.100}", path));
  }
  return is_get ? response : wrong_method(request, "GET, HEAD");
}

Answer Routes::post(const HttpRequest& request, const Waker& wake) const {
  WorkLease& lease = *request.lease;
  lease.add(Document::bytes_to_parse(request.body), "");
  // It has to be gone before a reply starts, which is when the lease stops counting it.
  std::optional<Document> document(std::in_place, request.body, "The request body");
  const Field body = document->root();
  if (const std::string name = body["model"].get<std::string>().value_or("");
      !name.empty() && !serves(name)) {
    return unknown_model(name);
  }
  refuse_unsupported_fields(body);

  const bool generates = request.path.starts_with("/v1/");
  if (generates && frontend_.task() == Task::kTranscribe) {
    throw RequestError("model",
                       "This model only turns speech into text: use /v1/audio/transcriptions or "
                       "/v1/audio/translations");
  }
  const bool is_chat =
      request.path == "/v1/chat/completions" || (request.path == "/tokenize" && body["messages"]);
  if (is_chat && !request.downloads) {
    if (std::shared_ptr<Downloads> started = start_downloads(frontend_, body, lease, wake)) {
      document.reset();
      lease.release();
      return Postponed{std::move(started)};
    }
  }
  const Downloads* downloads = request.downloads.get();

  if (!generates) {
    TokenCall call = request.path == "/tokenize" ? read_tokenize_call(frontend_, body, downloads, lease)
                                                 : read_detokenize_call(frontend_, body);
    document.reset();
    return start_reply(frontend_, std::move(call), request.lease);
  }
  ReplyOptions reply = read_reply_options(frontend_, body, id_for_reply(request, body));
  ApiCall call = is_chat ? read_chat_call(frontend_, body, downloads, std::move(reply), lease)
                         : read_completion_call(frontend_, body, std::move(reply), lease);
  name_after(request, call.generation);
  document.reset();
  auto compilation = start_compiling(frontend_, call.generation, wake);
  if (compilation && !compilation->finished()) {
    call = {};
    lease.release();
    return Postponed{.compilation = std::move(compilation)};
  }
  return start_reply(frontend_, std::move(call), request.lease, wake, in_flight_);
}

Answer Routes::post_speech(const HttpRequest& request, const Waker& wake) const {
  const std::vector<FormPart> form = parse_multipart(request.content_type, request.body);
  if (const std::string_view name = form_value(form, "model"); !name.empty() && !serves(name)) {
    return unknown_model(name);
  }
  TranscriptionCall call = read_transcription_call(frontend_, whisper_, request, form);
  return start_reply(frontend_, std::move(call), *request.lease, wake, in_flight_);
}

std::optional<HttpResponse> Routes::turn_away(const HttpRequest& request) const {
  if (!frontend_.engine().healthy()) return health();
  if (request.has_waited) return std::nullopt;
  const size_t waiting = frontend_.engine().stats().waiting + frontend_.pool().usage().waiting;
  if (std::cmp_less(waiting, options_.max_queued_requests)) return std::nullopt;
  return error_response(
      503, fmt::format("The queue holds {}, and its limit is {} (--max-queued-requests). Try again later",
                       waiting, options_.max_queued_requests));
}

HttpResponse Routes::health() const {
  const Engine& engine = frontend_.engine();
  if (engine.healthy()) return {.content_type = ""};
  return error_response(
      503, fmt::format("The engine has {}: see the server's log", engine.stalled() ? "stalled" : "failed"));
}

HttpResponse Routes::load() const {
  const EngineStats stats = frontend_.engine().stats();
  JsonWriter json;
  json.begin_object().member("server_load", in_flight_.load());
  json.member("running", stats.running).member("waiting", stats.waiting);
  json.member("blocks_used", stats.blocks_used).member("blocks_total", stats.blocks_total);
  json.member("steps", stats.steps).member("preemptions", stats.preemptions);
  json.member("computed_tokens", stats.computed_tokens);
  json.member("encoded_pieces", stats.encoded_pieces).member("media_held", stats.media_held);
  const HostPool::Usage pool = frontend_.pool().usage();
  json.member("host_pool_used", pool.used).member("host_pool_total", pool.total);
  json.member("host_pool_waiting", pool.waiting).end_object();
  return {.body = json.take()};
}

bool Routes::serves(std::string_view name) const {
  return std::ranges::count(frontend_.options().served_model_names, name) > 0;
}

HttpResponse Routes::unknown_model(std::string_view name) const {
  const std::string& served = frontend_.options().served_model_names.front();
  return error_response(
      404, fmt::format("The model `{:.200}` does not exist. This server has `{}`", name, served), "model");
}

void Routes::write_model_card(JsonWriter& json, std::string_view name) const {
  json.begin_object().member("id", name).member("object", "model").member("created", started_);
  json.member("owned_by", "tenon").member("root", root_).member("parent", nullptr);
  json.member("max_model_len", frontend_.engine().limits().max_model_len).end_object();
}

HttpResponse Routes::models() const {
  JsonWriter json;
  json.begin_object().member("object", "list").key("data").begin_array();
  for (const std::string& name : frontend_.options().served_model_names) write_model_card(json, name);
  return {.body = json.end_array().end_object().take()};
}

HttpResponse Routes::model(std::string_view name) const {
  if (!serves(name)) return unknown_model(name);
  JsonWriter json;
  write_model_card(json, name);
  return {.body = json.take()};
}

}  // namespace tenon
