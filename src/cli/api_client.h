#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "hub/http.h"

namespace tenon::cli {

struct ClientOptions {
  std::string url = "http://localhost:8000/v1";
  std::string model_name;  // empty: the first that the server lists
  std::string api_key;     // empty: OPENAI_API_KEY
  std::optional<int> max_tokens;
};

struct Message {
  std::string role;
  std::string content;
};

// The server turned a request down, but is there for the next one.
class Refusal : public Error {
 public:
  using Error::Error;
};

// Streams replies from a server of the OpenAI API. Failures throw Error.
class ApiClient {
 public:
  using TextSink = std::function<void(std::string_view)>;

  // `on_tick` is called at least once a second during a request. What it throws ends that, and reaches the
  // caller.
  explicit ApiClient(ClientOptions options, std::function<void()> on_tick = {});

  const std::string& model() const { return options_.model_name; }

  // Both return the reply's finish_reason.
  std::string chat(std::span<const Message> messages, const TextSink& sink);
  std::string complete(const std::string& prompt, const TextSink& sink);

 private:
  std::string first_model();
  std::string stream(std::string_view route, Json body, const TextSink& sink);
  hub::HttpResponse send(std::string_view route, hub::HttpRequest request, const hub::BodySink& sink = {});

  ClientOptions options_;
  std::function<void()> on_tick_;
  std::string shown_url_;
  hub::HttpClient http_;
};

}  // namespace tenon::cli
