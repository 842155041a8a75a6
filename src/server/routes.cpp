#include "server/routes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "frontend/document.h"
#include "frontend/prompt/conversation.h"
#include "frontend/unsupported.h"
#include "plan/report_json.h"
#include "server/agents/messages.h"
#include "server/agents/responses.h"
#include "server/errors.h"
#include "server/page.h"
#include "server/pooling_reply.h"
#include "server/reply.h"
#include "server/request_log.h"
#include "server/token_routes.h"
#include "server/transcription_reply.h"

namespace tenon {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr std::string_view kResponsePrefix = "/v1/responses/";

// As the Allow header lists them.
constexpr std::string_view kGet = "GET, HEAD";
constexpr std::string_view kPost = "POST";
constexpr std::string_view kGetOrPost = "GET, HEAD, POST";
constexpr std::string_view kGetOrDelete = "GET, HEAD, DELETE";

bool allows(std::string_view methods, std::string_view method) {
  return (method == "GET" || method == "POST" || method == "DELETE") &&
         methods.find(method) != std::string_view::npos;
}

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

// Clients differ on whether they escape the slash in a model's name.
std::string with_slashes(std::string name) {
  for (size_t at = 0; (at = std::min(name.find("%2F", at), name.find("%2f", at))) != std::string::npos;) {
    name.replace(at, 3, 1, '/');
  }
  return name;
}

void write_load(const EngineStats& stats, JsonWriter& json) {
  json.member("running", stats.running).member("waiting", stats.waiting);
  json.member("blocks_used", stats.blocks_used).member("blocks_total", stats.blocks_total);
  json.member("steps", stats.steps).member("preemptions", stats.preemptions);
  json.member("computed_tokens", stats.computed_tokens);
  json.member("encoded_pieces", stats.encoded_pieces).member("media_held", stats.media_held);
}

}  // namespace

struct Routes::Route {
  std::string_view path;  // a final slash stands for every path below it
  std::string_view methods;
  Answer (Routes::*answer)(const HttpRequest&) const;
};

const Routes::Route* Routes::find_route(std::string_view path) const {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"/v1/completions", kPost, &Routes::completions},
      {"/v1/chat/completions", kPost, &Routes::chat},
      {"/v1/responses", kPost, &Routes::take_turn},
      {"/v1/responses/input_tokens", kPost, &Routes::count_tokens},
      {kResponsePrefix, kGetOrDelete, &Routes::stored_response},
      {"/v1/messages", kPost, &Routes::take_turn},
      {"/v1/messages/count_tokens", kPost, &Routes::count_tokens},
      {"/v1/audio/transcriptions", kPost, &Routes::speech},
      {"/v1/audio/translations", kPost, &Routes::speech},
      {"/v1/embeddings", kPost, &Routes::pooling<PoolingRoute::kEmbeddings>},
      {"/pooling", kPost, &Routes::pooling<PoolingRoute::kPooling>},
      {"/classify", kPost, &Routes::pooling<PoolingRoute::kClassify>},
      {"/score", kPost, &Routes::pooling<PoolingRoute::kScore>},
      {"/v1/score", kPost, &Routes::pooling<PoolingRoute::kScore>},
      {"/rerank", kPost, &Routes::pooling<PoolingRoute::kRerank>},
      {"/v1/rerank", kPost, &Routes::pooling<PoolingRoute::kRerank>},
      {"/v2/rerank", kPost, &Routes::pooling<PoolingRoute::kRerank>},
      {"/v1/models", kGet, &Routes::models},
      {kModelPrefix, kGet, &Routes::model},
      {"/v1/load_lora_adapter", kPost, &Routes::update_adapters},
      {"/v1/unload_lora_adapter", kPost, &Routes::update_adapters},
      {"/sleep", kPost, &Routes::train},
      {"/wake_up", kPost, &Routes::train},
      {"/is_sleeping", kGet, &Routes::train},
      {"/reset_prefix_cache", kPost, &Routes::train},
      {"/reset_mm_cache", kPost, &Routes::train},
      {"/reset_encoder_cache", kPost, &Routes::train},
      {"/collective_rpc", kPost, &Routes::train},
      {"/tokenize", kPost, &Routes::tokenize},
      {"/detokenize", kPost, &Routes::detokenize},
      {"/health", kGet, &Routes::health},
      {"/ping", kGetOrPost, &Routes::health},
      {"/load", kGet, &Routes::load},
      {"/metrics", kGet, &Routes::metrics},
      {"/plan", kGet, &Routes::plan},
      {"/version", kGet, &Routes::version},
  });
  static constexpr Route kPage{"", kGet, &Routes::page};
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
  }
  return options_.serve_docs && is_page_file(path) ? &kPage : nullptr;
}

Routes::Routes(const Frontend& frontend, std::string root, ServerOptions options)
    : frontend_(frontend), root_(std::move(root)), options_(std::move(options)) {}

Answer Routes::handle(const HttpRequest& request) const {
  try {
    Answer answer = Postponed{};
    request.admission->attempt([&] { answer = dispatch(request); });
    return answer;
  } catch (const NotFound& error) {
    return error_response(404, error.what(), error.field());
  } catch (const PoolIsFull& error) {
    return error_response(503, error.what());
  } catch (const RequestError& error) {
    return bad_request(error);
  } catch (const std::exception& error) {
    log::error("Request {} to {} failed: {}", label_of(request), request.path, error.what());
    return error_response(500, error.what());
  }
}

Answer Routes::dispatch(const HttpRequest& request) const {
  if (request.method == "POST" && request.path.starts_with("/v1/")) {
    if (std::optional<Answer> refusal = turn_away(request)) return std::move(*refusal);
  }
  const Route* route = find_route(request.path);
  if (route == nullptr) return error_response(404, fmt::format("There is no route {:.100}", request.path));
  if (!allows(route->methods, request.method)) return wrong_method(request, route->methods);
  return (this->*route->answer)(request);
}

std::optional<Answer> Routes::turn_away(const HttpRequest& request) const {
  if (!frontend_.engine().healthy()) return health(request);
  if (request.admission->has_queued()) return std::nullopt;
  const size_t waiting = frontend_.engine().stats().waiting + frontend_.pool().usage().waiting;
  if (std::cmp_less(waiting, options_.max_queued_requests)) return std::nullopt;
  return error_response(
      503, fmt::format("The queue holds {}, and its limit is {} (--max-queued-requests). Try again later",
                       waiting, options_.max_queued_requests));
}

// The parsed body has to be gone before a reply starts, which is when the lease stops counting it.
template <typename Read>
auto Routes::read_body(const HttpRequest& request, const Read& read) const {
  WorkLease& lease = *request.admission->lease();
  lease.add(Document::bytes_to_parse(request.body), "");
  const Document document(request.body, "The request body");
  const Field body = document.root();
  request.admission->choose_model(frontend_, body["model"].get<std::string>().value_or(""));
  refuse_unsupported_fields(body, frontend_.task());
  return read(body, lease);
}

const Downloads* Routes::fetch_media(const HttpRequest& request, const Field& body) const {
  Admission& admission = *request.admission;
  return admission.require_downloads(frontend_,
                                     [&] { return urls_to_fetch(frontend_, body, *admission.lease()); });
}

Answer Routes::generate(const HttpRequest& request, ApiCall call) const {
  Admission& admission = *request.admission;
  name_after(request, call.generation);
  admission.require_grammar(frontend_, call.generation);
  return start_reply(frontend_, std::move(call), admission.lease(), admission.waker(), in_flight_);
}

Answer Routes::completions(const HttpRequest& request) const {
  require_generation();
  ApiCall call = read_body(request, [&](const Field& body, WorkLease& lease) {
    ReplyOptions reply = read_reply_options(frontend_, request, body);
    return read_completion_call(frontend_, body, std::move(reply), lease);
  });
  return generate(request, std::move(call));
}

Answer Routes::chat(const HttpRequest& request) const {
  require_generation();
  ApiCall call = read_body(request, [&](const Field& body, WorkLease& lease) {
    const Downloads* downloads = fetch_media(request, body);
    ReplyOptions reply = read_reply_options(frontend_, request, body);
    return read_chat_call(frontend_, body, downloads, std::move(reply), lease);
  });
  return generate(request, std::move(call));
}

template <typename Read>
auto Routes::read_as_chat(const HttpRequest& request, ResponseSettings& settings, const Read& read) const {
  require_generation();
  return read_body(request, [&](const Field& body, WorkLease& lease) {
    lease.add(Document::bytes_to_parse(request.body), "");  // for the copies that translating makes
    const Translation translation =
        is_anthropic_route(request.path)
            ? translate_messages(body)
            : translate_responses(body, frontend_.engine().limits().max_model_len, response_store_,
                                  request.api_key.value(), lease, settings);
    return translation.names().rewording(
        [&] { return read(body, translation, fetch_media(request, translation.chat())); });
  });
}

Answer Routes::take_turn(const HttpRequest& request) const {
  Admission& admission = *request.admission;
  ResponseSettings settings;
  TurnCall call = read_as_chat(
      request, settings, [&](const Field& body, const Translation& translation, const Downloads* downloads) {
        return TurnCall{
            read_chat_generation(frontend_, translation.chat(), downloads, {}, *admission.lease()),
            translation.names().without_items(), body["stream"].boolean_or(false)};
      });
  name_after(request, call.chat.generation);
  return call.names.rewording([&] {
    admission.require_grammar(frontend_, call.chat.generation);
    if (is_anthropic_route(request.path)) return start_message(frontend_, call, admission, in_flight_);
    return start_response(frontend_, call, std::move(settings), response_store_, request, in_flight_);
  });
}

Answer Routes::count_tokens(const HttpRequest& request) const {
  ResponseSettings settings;
  const size_t count = read_as_chat(
      request, settings,
      [&](const Field& /*body*/, const Translation& translation, const Downloads* downloads) {
        return read_conversation(frontend_, translation.chat(), downloads, *request.admission->lease())
            .ids.size();
      });
  JsonWriter json;
  json.begin_object().member("input_tokens", count);
  if (!is_anthropic_route(request.path)) json.member("object", "response.input_tokens");
  return HttpResponse{.body = json.end_object().take()};
}

Answer Routes::stored_response(const HttpRequest& request) const {
  return answer_from_store(response_store_, request,
                           std::string_view(request.path).substr(kResponsePrefix.size()));
}

Answer Routes::speech(const HttpRequest& request) const {
  const std::vector<FormPart> form = parse_multipart(request.content_type, request.body);
  request.admission->choose_model(frontend_, form_value(form, "model"));
  TranscriptionCall call = read_transcription_call(frontend_, whisper_, request, form);
  const Admission& admission = *request.admission;
  return start_reply(frontend_, std::move(call), *admission.lease(), admission.waker(), in_flight_);
}

Answer Routes::pool(const HttpRequest& request, PoolingRoute route) const {
  frontend_.pooling_for("model");
  if (std::optional<Answer> refusal = turn_away(request)) return std::move(*refusal);
  PoolingCall call = read_body(request, [&](const Field& body, WorkLease& lease) {
    const Downloads* downloads = is_conversation(body["messages"]) ? fetch_media(request, body) : nullptr;
    ReplyOptions reply = read_reply_options(frontend_, request, body);
    return read_pooling_call(frontend_, route, body, downloads, std::move(reply), lease);
  });
  name_after(request, call.pooling.generation);
  const Admission& admission = *request.admission;
  return start_reply(frontend_, std::move(call), admission.lease(), admission.waker(), in_flight_);
}

Answer Routes::tokenize(const HttpRequest& request) const {
  TokenCall call = read_body(request, [&](const Field& body, WorkLease& lease) {
    return read_tokenize_call(frontend_, body, body["messages"] ? fetch_media(request, body) : nullptr,
                              lease);
  });
  return start_reply(frontend_, std::move(call), request.admission->lease());
}

Answer Routes::detokenize(const HttpRequest& request) const {
  TokenCall call = read_body(request, [&](const Field& body, WorkLease& /*lease*/) {
    return read_detokenize_call(frontend_, body);
  });
  return start_reply(frontend_, std::move(call), request.admission->lease());
}

Answer Routes::health(const HttpRequest& /*request*/) const {
  const Engine& engine = frontend_.engine();
  if (engine.healthy()) return HttpResponse{.content_type = ""};
  return error_response(
      503, fmt::format("The engine has {}: see the server's log", engine.stalled() ? "stalled" : "failed"));
}

Answer Routes::load(const HttpRequest& /*request*/) const {
  const EngineStats stats = frontend_.engine().stats();
  JsonWriter json;
  json.begin_object().member("server_load", in_flight_.load());
  write_load(stats, json);
  json.key("replicas").begin_array();
  for (const EngineStats& replica : frontend_.engine().replica_stats()) {
    write_load(replica, json.begin_object());
    json.end_object();
  }
  json.end_array();
  const HostPool::Usage pool = frontend_.pool().usage();
  json.member("host_pool_used", pool.used).member("host_pool_total", pool.total);
  json.member("host_pool_waiting", pool.waiting).end_object();
  return HttpResponse{.body = json.take()};
}

Answer Routes::metrics(const HttpRequest& /*request*/) const {
  return HttpResponse{.body = frontend_.metrics().text(), .content_type = Metrics::kContentType};
}

Answer Routes::plan(const HttpRequest& /*request*/) const {
  return HttpResponse{.body = plan_as_json(frontend_.engine().plan())};
}

Answer Routes::version(const HttpRequest& /*request*/) const {
  return HttpResponse{.body =
                          JsonWriter().begin_object().member("version", TENON_VERSION).end_object().take()};
}

Answer Routes::page(const HttpRequest& request) const { return built_in_file(request.path).value(); }

void Routes::require_generation() const {
  if (frontend_.task() == Task::kGenerate) return;
  if (frontend_.task() == Task::kPool) {
    throw RequestError("model",
                       "This model pools, and generates no text: use /v1/embeddings, /rerank, /score, "
                       "/classify or /pooling");
  }
  throw RequestError(
      "model",
      "This model only turns speech into text: use /v1/audio/transcriptions or /v1/audio/translations");
}

void Routes::write_model_card(JsonWriter& json, const ServedModels::Entry& entry) const {
  json.begin_object().member("id", entry.model.name).member("object", "model").member("created", started_);
  json.member("owned_by", "tenon").member("root", entry.model.adapter ? entry.path : root_).key("parent");
  entry.model.adapter ? json.value(entry.parent) : json.value(nullptr);
  json.member("max_model_len", frontend_.engine().limits().max_model_len).end_object();
}

Answer Routes::models(const HttpRequest& /*request*/) const {
  JsonWriter json;
  json.begin_object().member("object", "list").key("data").begin_array();
  for (const ServedModels::Entry& entry : frontend_.models().list()) write_model_card(json, entry);
  return HttpResponse{.body = json.end_array().end_object().take()};
}

Answer Routes::model(const HttpRequest& request) const {
  const std::string name = with_slashes(request.path.substr(kModelPrefix.size()));
  for (const ServedModels::Entry& entry : frontend_.models().list()) {
    if (entry.model.name != name) continue;
    JsonWriter json;
    write_model_card(json, entry);
    return HttpResponse{.body = json.take()};
  }
  throw NotFound("model", "The model `{:.200}` does not exist. This server has `{}`", name,
                 frontend_.model_name());
}

Answer Routes::train(const HttpRequest& request) const {
  if (!options_.dev_mode)
    return error_response(404,
                          fmt::format("There is no route {} without VLLM_SERVER_DEV_MODE=1", request.path));
  if (request.path != "/collective_rpc") return training_routes_.answer(request);
  return read_body(request, [&](const Field& body, WorkLease& /*lease*/) {
    return training_routes_.collective_rpc(body, request.admission->waker());
  });
}

Answer Routes::update_adapters(const HttpRequest& request) const {
  if (!options_.allow_runtime_lora_updating) {
    return error_response(
        404, fmt::format("There is no route {} without VLLM_ALLOW_RUNTIME_LORA_UPDATING=1", request.path));
  }
  return read_body(request, [&](const Field& body, WorkLease& /*lease*/) -> Answer {
    if (request.path == "/v1/unload_lora_adapter") return adapter_routes_.unload(body);
    return adapter_routes_.load(body, request.admission->waker());
  });
}

}  // namespace tenon
