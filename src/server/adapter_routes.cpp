#include "server/adapter_routes.h"

#include "frontend/generation_request.h"
#include "server/errors.h"

namespace tenon {
namespace {

// Not an Error, so that the hub does not take it for a failure to retry or to do without.
struct Stopping : std::exception {};

std::string required_string(const Field& field) {
  std::string text = read_short_string(field);
  if (text.empty()) field.reject("must be given");
  return text;
}

// Scripts look for vLLM's words.
HttpResponse success(std::string_view name, std::string_view what) {
  return {.body = fmt::format("Success: LoRA adapter '{}' {} successfully.", name, what),
          .content_type = "text/plain; charset=utf-8"};
}

}  // namespace

Answer AdapterRoutes::load(const Field& body, Waker wake) {
  LoraModule module{.name = required_string(body["lora_name"]), .path = required_string(body["lora_path"])};
  const bool replace = body["load_inplace"].get<bool>().value_or(false);
  models_.check_name(module.name, replace);

  const auto load = [this, replace, module = std::move(module)] {
    models_.load(module, replace, [this] {
      if (stopping_) throw Stopping();
    });
    return success(module.name, "added");
  };
  return loads_.start(load, std::move(wake));
}

HttpResponse AdapterRoutes::unload(const Field& body) {
  const std::string name = required_string(body["lora_name"]);
  models_.unload(name);
  return success(name, "removed");
}

}  // namespace tenon
