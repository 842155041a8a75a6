#include "server/adapter_routes.h"

#include "frontend/generation_request.h"
#include "server/errors.h"

namespace tenon {
namespace {

constexpr size_t kMostLoadsAtOnce = 32;

// Not an Error, so that the hub does not take it for a failure to retry or to do without.
struct Stopping : std::exception {};

bool is_ready(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

class LoadReply final : public PendingResponse {
 public:
  explicit LoadReply(std::future<HttpResponse> response) : response_(std::move(response)) {}

  bool poll() override { return cancelled_ || is_ready(response_); }
  HttpResponse read() override {
    return is_ready(response_) ? response_.get() : error_response(503, kShuttingDown);
  }
  void cancel() override { cancelled_ = true; }

 private:
  std::future<HttpResponse> response_;
  bool cancelled_ = false;
};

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

  const std::scoped_lock lock(mutex_);
  loads_.remove_if([](const std::future<void>& load) { return is_ready(load); });
  if (loads_.size() >= kMostLoadsAtOnce) {
    return error_response(
        503, fmt::format("{} adapters are being loaded already. Try again later", loads_.size()));
  }
  std::promise<HttpResponse> response;
  auto reply = std::make_unique<LoadReply>(response.get_future());
  loads_.push_back(
      std::async(std::launch::async, [this, replace, module = std::move(module), wake = std::move(wake),
                                      response = std::move(response)]() mutable {
        response.set_value(run_load(module, replace));
        wake();
      }));
  return reply;
}

HttpResponse AdapterRoutes::run_load(const LoraModule& module, bool replace) {
  try {
    models_.load(module, replace, [this] {
      if (stopping_) throw Stopping();
    });
    return success(module.name, "added");
  } catch (const NotFound& error) {
    return error_response(404, error.what(), error.field());
  } catch (const RequestError& error) {
    return error_response(400, error.what(), error.field());
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

HttpResponse AdapterRoutes::unload(const Field& body) {
  const std::string name = required_string(body["lora_name"]);
  models_.unload(name);
  return success(name, "removed");
}

}  // namespace tenon
