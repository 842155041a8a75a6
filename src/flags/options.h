#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "flags/pooler_options.h"
#include "plan/options.h"

namespace tenon {

// A LoRA adapter as the user names it.
struct LoraModule {
  std::string name;
  std::string path;              // a folder or a Hugging Face name
  std::string base_model_name;   // its parent in /v1/models, if the model is served under that name
  std::filesystem::path folder;  // where `path` has led
};

struct AdapterOptions {
  std::vector<LoraModule> modules;
  // An adapter that was named as the model. The served names then stand for it, and its base_model_name for
  // the model without it.
  std::optional<LoraModule> as_model;
  std::optional<DType> dtype;
  std::filesystem::path download_dir;  // for those that are loaded later
  std::string hf_token;                // as well
};

// How requests are read and answered, named after the flags.
struct FrontendOptions {
  // Requests may use any of these; replies use the first. Empty: the model's own name.
  std::vector<std::string> served_model_names;
  // The text of a template that takes the place of the model's.
  std::optional<std::string> chat_template;
  // Whether templates get a message's content as a list of parts. Empty: as each one's source suggests.
  std::optional<bool> content_as_parts;
  std::string default_chat_template_kwargs;  // a JSON object, under a request's own
  // Whether special tokens that users and tools spell out become those tokens.
  bool trust_request_special_tokens = false;
  std::string response_role = "assistant";
  // Where sampling defaults come from: "auto" (the model's generation_config.json), "vllm" (nowhere), or a
  // folder that holds such a file.
  std::string generation_config = "auto";
  // A JSON object merged over those defaults.
  std::string override_generation_config;
  bool skip_tokenizer_init = false;
  bool enable_prompt_tokens_details = false;
  bool enable_force_include_usage = false;
  bool return_tokens_as_token_ids = false;

  AdapterOptions adapters;

  bool enable_auto_tool_choice = true;
  // Each is a name, "none", or empty to go by the chat template. A Frontend's are names, or empty for none.
  std::string tool_call_parser;
  std::string reasoning_parser;
  bool reasoning_parser_is_guessed = false;  // set by a Frontend
  bool disable_any_whitespace = false;       // in structured JSON

  PoolerOptions pooler;

  std::string otlp_traces_endpoint;  // empty: no traces

  // A JSON object of settings for the model's processor. A request's own are merged over it.
  std::string mm_processor_kwargs;
  std::string media_io_kwargs;
  // file: URLs are read only under this folder, and not at all if it is empty.
  std::filesystem::path allowed_local_media_path;
  // If there are any, media is fetched only from these hosts, which may then have private addresses.
  std::vector<std::string> allowed_media_domains;
  int media_fetch_timeout_seconds = 30;           // for each URL, redirects included
  uint64_t max_media_bytes = uint64_t{64} << 20;  // of each file
};

// What TLS adds to the plan, for the connections that are outside the host pool.
constexpr uint64_t kTlsAllowance = uint64_t{51} << 20;

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any free port
  std::optional<uint64_t> max_body_bytes;
  // An hour of uncompressed speech has 110 MiB.
  uint64_t body_limit(bool transcribes = false) const {
    return max_body_bytes.value_or((transcribes ? 128 : 64) << 20);
  }
  // How long a connection may go without sending the next request, or without taking any of its reply.
  int idle_timeout_seconds = 120;
  std::filesystem::path uds;  // a Unix socket, in place of the host and port
  std::string root_path;      // the prefix under which a proxy serves the routes

  std::vector<std::string> api_keys;
  std::filesystem::path ssl_keyfile;
  std::filesystem::path ssl_certfile;
  std::filesystem::path ssl_ca_certs;
  int ssl_cert_reqs = 0;  // of clients: 0 none, 1 optional, 2 required

  std::vector<std::string> allowed_origins;  // none, as in vLLM: other sites' pages cannot call the API
  std::vector<std::string> allowed_hosts;    // besides addresses and localhost
  std::vector<std::string> allowed_methods{"*"};
  std::vector<std::string> allowed_headers{"*"};
  bool allow_credentials = false;
  bool allow_runtime_lora_updating = false;
  bool dev_mode = false;  // the routes for training loops

  int max_connections = 4096;
  int max_queued_requests = 4096;  // sequences that wait for the engine
  int shutdown_timeout_seconds = 30;

  bool log_stats = true;
  bool log_requests = true;
  bool serve_docs = true;  // the page at / and /openapi.json
};

struct LogOptions {
  log::Level level = log::Level::kInfo;
  bool json = false;
};

struct ServeOptions {
  std::string model;  // as the user wrote it: a folder or a Hugging Face name
  EngineOptions engine;
  FrontendOptions frontend;
  ServerOptions server;
  LogOptions log;
};

}  // namespace tenon
