#pragma once

#include <atomic>
#include <ctime>
#include <string>

#include "frontend/frontend.h"
#include "frontend/speech/whisper_settings.h"
#include "server/http.h"
#include "server/json_writer.h"

namespace tenon {

// The API: which path does what.
class Routes final : public HttpHandler {
 public:
  // `root` is the model as the user named it. Throws ModelError.
  Routes(const Frontend& frontend, std::string root, ServerOptions options);

  Answer handle(const HttpRequest& request, const Waker& wake) const override;

 private:
  Answer route(const HttpRequest& request, const Waker& wake) const;
  Answer post(const HttpRequest& request, const Waker& wake) const;
  Answer post_speech(const HttpRequest& request, const Waker& wake) const;

  // The 503 for a request that the engine cannot take on now.
  std::optional<HttpResponse> turn_away(const HttpRequest& request) const;

  HttpResponse health() const;
  HttpResponse load() const;
  HttpResponse models() const;
  HttpResponse model(std::string_view name) const;

  bool serves(std::string_view name) const;
  HttpResponse unknown_model(std::string_view name) const;
  void write_model_card(JsonWriter& json, std::string_view name) const;

  const Frontend& frontend_;
  const std::string root_;
  const ServerOptions options_;
  const std::shared_ptr<const WhisperSettings> whisper_ = load_whisper_settings(frontend_);
  const std::time_t started_ = std::time(nullptr);
  mutable std::atomic<int> in_flight_ = 0;
};

}  // namespace tenon
