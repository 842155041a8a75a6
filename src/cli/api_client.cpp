#include "cli/api_client.h"

#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "cli/api_replies.h"
#include "hub/names.h"

namespace tenon::cli {
namespace {

// "localhost:8000" means http://localhost:8000/v1.
std::string base_url(std::string url) {
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    throw UsageError("--url must begin with http:// or https://, but is '{}'", hub::one_line(url));
  }
  const size_t host = url.find("://") + 3;
  while (url.size() > host && url.ends_with('/')) url.pop_back();
  if (url.size() == host) throw UsageError("--url names no host");
  return url.find('/', host) == std::string::npos ? url + "/v1" : url;
}

}  // namespace

ApiClient::ApiClient(ClientOptions options, std::function<void()> on_tick)
    : options_(std::move(options)), on_tick_(std::move(on_tick)) {
  options_.url = base_url(options_.url);
  shown_url_ = hub::without_credentials(options_.url);
  if (options_.api_key.empty()) options_.api_key = first_variable({"OPENAI_API_KEY"});
  if (options_.model_name.empty()) options_.model_name = first_model();
}

std::string ApiClient::chat(std::span<const Message> messages, const TextSink& sink) {
  Json body;
  for (const Message& message : messages) {
    Json& entry = body["messages"].emplace_back();
    entry["role"] = message.role;
    entry["content"] = message.content;
  }
  return stream("/chat/completions", std::move(body), sink);
}

std::string ApiClient::complete(const std::string& prompt, const TextSink& sink) {
  Json body;
  body["prompt"] = prompt;
  return stream("/completions", std::move(body), sink);
}

std::string ApiClient::first_model() {
  const hub::HttpResponse response = send("/models", {.total_timeout = std::chrono::seconds(30)});
  std::string model = text_at(json_or_null(response.body), "/data/0/id");
  if (model.empty()) throw Error("{}/models lists no model; check --url, or give --model-name", shown_url_);
  return model;
}

std::string ApiClient::stream(std::string_view route, Json body, const TextSink& sink) {
  body["model"] = model();
  body["stream"] = true;
  if (options_.max_tokens) body["max_tokens"] = *options_.max_tokens;
  ChunkReader reply;
  const auto show = [&](const Json& chunk) {
    sink(text_at(chunk, "/choices/0/delta/content") + text_at(chunk, "/choices/0/text"));
  };
  // A terminal can deliver bytes that are not UTF-8, as after a backspace over half a character.
  send(route, {.json_body = body.dump(-1, ' ', false, Json::error_handler_t::replace)},
       [&](const hub::HttpResponse&, std::string_view piece) { reply.take(piece, show); });
  return reply.finish_reason();
}

hub::HttpResponse ApiClient::send(std::string_view route, hub::HttpRequest request,
                                  const hub::BodySink& sink) {
  request.url = options_.url + std::string(route);
  request.bearer_token = options_.api_key;
  request.on_tick = on_tick_;
  request.bypass_proxy = is_this_machine(shown_url_);
  bool answered = false;
  const hub::BodySink watched = [&](const hub::HttpResponse& head, std::string_view piece) {
    answered = true;
    sink(head, piece);
  };
  try {
    hub::HttpResponse response = http_.send(request, sink ? watched : sink);
    if (response.ok()) return response;
    throw Refusal("{}{} answered {}: {}", shown_url_, route, response.status,
                  error_message(json_or_null(response.body)));
  } catch (const hub::NetworkError& error) {
    if (answered) throw Error("the server stopped before the end of its reply: {}", error.what());
    throw Error("no server answers at {} ({}); start one with `tenon serve MODEL`, or give --url", shown_url_,
                error.what());
  }
}

}  // namespace tenon::cli
