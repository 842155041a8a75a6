#pragma once

#include <atomic>
#include <ctime>
#include <string>

#include "frontend/frontend.h"
#include "frontend/speech/whisper_settings.h"
#include "plan/response_store.h"
#include "server/adapter_routes.h"
#include "server/agents/response_store.h"
#include "server/api_call.h"
#include "server/http.h"
#include "server/json_writer.h"
#include "server/pooling_call.h"
#include "server/training_routes.h"

namespace tenon {

struct ResponseSettings;

// The API: which path does what.
class Routes final : public HttpHandler {
 public:
  // `root` is the model as the user named it. Throws ModelError.
  Routes(const Frontend& frontend, std::string root, ServerOptions options);

  Answer handle(const HttpRequest& request) const override;

 private:
  struct Route;
  // Null if there is none.
  const Route* find_route(std::string_view path) const;
  Answer dispatch(const HttpRequest& request) const;
  // The 503 for a request that the engine cannot take on now.
  std::optional<Answer> turn_away(const HttpRequest& request) const;

  Answer completions(const HttpRequest& request) const;
  Answer chat(const HttpRequest& request) const;
  // These two serve both OpenAI's responses and Anthropic's messages.
  Answer take_turn(const HttpRequest& request) const;
  Answer count_tokens(const HttpRequest& request) const;
  Answer stored_response(const HttpRequest& request) const;
  Answer speech(const HttpRequest& request) const;
  template <PoolingRoute kRoute>
  Answer pooling(const HttpRequest& request) const {
    return pool(request, kRoute);
  }
  Answer tokenize(const HttpRequest& request) const;
  Answer detokenize(const HttpRequest& request) const;
  Answer health(const HttpRequest& request) const;
  Answer load(const HttpRequest& request) const;
  Answer metrics(const HttpRequest& request) const;
  Answer plan(const HttpRequest& request) const;
  Answer version(const HttpRequest& request) const;
  Answer models(const HttpRequest& request) const;
  Answer model(const HttpRequest& request) const;
  Answer update_adapters(const HttpRequest& request) const;
  Answer train(const HttpRequest& request) const;
  Answer page(const HttpRequest& request) const;

  template <typename Read>
  auto read_body(const HttpRequest& request, const Read& read) const;
  template <typename Read>
  auto read_as_chat(const HttpRequest& request, ResponseSettings& settings, const Read& read) const;
  const Downloads* fetch_media(const HttpRequest& request, const Field& body) const;
  Answer generate(const HttpRequest& request, ApiCall call) const;
  Answer pool(const HttpRequest& request, PoolingRoute route) const;

  void require_generation() const;
  void write_model_card(JsonWriter& json, const ServedModels::Entry& entry) const;

  const Frontend& frontend_;
  const std::string root_;
  const ServerOptions options_;
  const std::shared_ptr<const WhisperSettings> whisper_ = load_whisper_settings(frontend_);
  const std::time_t started_ = std::time(nullptr);
  mutable std::atomic<int> in_flight_ = 0;
  mutable AdapterRoutes adapter_routes_{frontend_.models()};
  mutable ResponseStore response_store_{response_store_bytes(frontend_.pool().usage().total)};
  mutable TrainingRoutes training_routes_{frontend_};
};

}  // namespace tenon
