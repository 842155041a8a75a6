#include "server/training_routes.h"

#include <ranges>
#include "frontend/generation_request.h"
#include "server/json_writer.h"

namespace tenon {
namespace {

std::vector<std::string> values_of(std::string_view query, std::string_view name) {
  std::vector<std::string> values;
  for (const auto part : std::views::split(query, '&')) {
    const std::string_view pair(part.begin(), part.end());
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('='))
      values.emplace_back(pair.substr(name.size() + 1));
  }
  return values;
}

std::string value_of(std::string_view query, std::string_view name, const std::string& usual) {
  const std::vector<std::string> values = values_of(query, name);
  return values.empty() ? usual : values.back();
}

HttpResponse flag(std::string_view name, bool value) {
  return {.body = JsonWriter().begin_object().member(name, value).end_object().take()};
}

}  // namespace

Answer TrainingRoutes::answer(const HttpRequest& request) {
  if (request.path == "/sleep") return sleep(request);
  if (request.path == "/wake_up") return wake_up(request);
  if (request.path == "/is_sleeping") return flag("is_sleeping", frontend_.sleep_control().is_sleeping());
  // What an encoder made of an image is filed under the prefix cache's names too.
  frontend_.engine().reset_prefix_cache();
  return flag("success", true);
}

Answer TrainingRoutes::sleep(const HttpRequest& request) {
  const std::string text = value_of(request.query, "level", "1");
  if (text.size() != 1 || text < "0" || text > "2")
    throw RequestError("level", "level must be 0, 1 or 2, and is {:.20}", text);
  const auto call = [this, level = text.front() - '0', mode = value_of(request.query, "mode", "abort")] {
    frontend_.sleep_control().sleep(level, mode);
    return HttpResponse{.body = JsonWriter()
                                    .begin_object()
                                    .member("status", "sleeping")
                                    .member("level", level)
                                    .end_object()
                                    .take()};
  };
  return calls_.start(call, request.admission->waker());
}

Answer TrainingRoutes::wake_up(const HttpRequest& request) {
  const auto call = [this, tags = values_of(request.query, "tags")] {
    JsonWriter json;
    json.begin_object()
        .member("status", frontend_.sleep_control().wake_up(tags) ? "awake" : "sleeping")
        .key("tags");
    if (tags.empty()) {
      json.value(nullptr);
    } else {
      json.begin_array();
      for (const std::string& tag : tags) json.value(tag);
      json.end_array();
    }
    return HttpResponse{.body = json.end_object().take()};
  };
  return calls_.start(call, request.admission->waker());
}

Answer TrainingRoutes::collective_rpc(const Field& body, Waker wake) {
  if (body["method"].string_or("") != "reload_weights")
    body["method"].reject("must be reload_weights, the only one that Tenon has");
  if (body["args"] && !body["args"].equals("[]"))
    body["args"].reject("must be empty: give weights_path in kwargs");
  if (body["kwargs"]["is_checkpoint_format"].get<bool>() == false)
    body["kwargs"]["is_checkpoint_format"].reject(
        "must be true: Tenon takes weights as a checkpoint names them");
  if (body["timeout"]) body["timeout"].reject("is not supported: a reload waits for the open requests");
  const Field path = body["kwargs"]["weights_path"];
  if (const Field kwargs = body["kwargs"]; kwargs && !path && !kwargs.equals("{}"))
    kwargs.reject("must have weights_path, or be empty");
  const auto call = [this, folder = read_short_string(path)] {
    frontend_.engine().reload_weights(folder);
    return HttpResponse{.body = R"({"results":[null]})"};
  };
  return calls_.start(call, std::move(wake));
}

}  // namespace tenon
