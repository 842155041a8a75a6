#include "flags/serving_table.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "flags/value.h"
#include "text/tools/syntax.h"

namespace tenon {
namespace {

using enum Flag::Arity;
using S = ServeSettings&;
using V = const FlagValue&;

// vLLM writes "no parser" or "no file" as None or as nothing.
bool is_unset(V v) { return v.is_none() || v.text() == "null" || v.text().empty(); }
std::string text_if_set(V v) { return is_unset(v) ? "" : v.text(); }

// Empty leaves the choice to the chat template. `find` refuses an unknown name.
std::string parser_name(V v, const auto& find) {
  if (v.is_none()) return std::string(kNoParser);
  return is_unset(v) ? "" : std::string(find(excerpt(v.text())).name);
}

void set_tool_parser(S s, V v) { s.serve.frontend.tool_call_parser = parser_name(v, tool_syntax); }

void set_reasoning_parser(S s, V v) {
  if (std::string name = parser_name(v, reasoning_syntax); !name.empty())
    s.serve.frontend.reasoning_parser = std::move(name);
}

void set_compact_json(S s, V v) { s.serve.frontend.disable_any_whitespace = v.boolean(); }

void set_backend(S s, V v) {
  // Older releases took options after a colon.
  const size_t choice = v.choice({"auto", "xgrammar", "xgrammar:disable-any-whitespace"});
  if (choice == 2) s.serve.frontend.disable_any_whitespace = true;
}

void set_structured_outputs(S s, V config) {
  if (config.is_none()) return;
  config.for_each_member([&](const std::string& key, V v) {
    if (key == "backend") {
      set_backend(s, v);
    } else if (key == "disable_any_whitespace") {
      set_compact_json(s, v);
    } else if (key == "reasoning_parser") {
      set_reasoning_parser(s, v);
    } else if (key == "disable_fallback") {
      static_cast<void>(v.boolean());  // There is one back end, so none to fall back on.
    } else if (key == "disable_additional_properties" || key == "enable_in_reasoning") {
      if (v.boolean()) v.reject("only false");
    } else if (key != "reasoning_parser_plugin" || !is_unset(v)) {
      throw UsageError(
          "{} is not supported; the keys are backend, disable_any_whitespace and reasoning_parser",
          v.source());
    }
  });
}

void set_api_keys(S s, V v) {
  s.serve.server.api_keys = v.nonempty_texts();
  for (const std::string& key : s.serve.server.api_keys) {
    // No header could carry it, so nobody would get in.
    if (key.front() == ' ' || key.back() == ' ' ||
        std::ranges::any_of(key, [](unsigned char c) { return std::iscntrl(c) != 0; })) {
      throw UsageError("{} has a line break or control character in it, or a space at one end", v.source());
    }
  }
}

void set_root_path(S s, V v) {
  std::string path = text_if_set(v);
  if (path.find_first_of("?#: \t\r\n") != std::string::npos) v.reject("a path such as /llm");
  while (path.ends_with('/')) path.pop_back();
  s.serve.server.root_path = path.empty() || path.starts_with('/') ? path : "/" + path;
}

void set_log_level(S s, V v) {
  using enum log::Level;
  std::string name = v.text();
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  constexpr std::array kLevels{kDebug, kDebug, kInfo, kWarning, kWarning, kError, kError};
  s.serve.log.level =
      kLevels.at(FlagValue(v.source(), {&name, 1})
                     .choice({"trace", "debug", "info", "warn", "warning", "error", "critical"}));
}

void disable_request_log(S s, V v) {
  if (v.boolean()) s.serve.server.log_requests = false;
}

}  // namespace

// clang-format off
std::vector<Flag> output_flags() {
  return {
      {"enable-auto-tool-choice", kSwitch, "", "true",
       "Let the model decide whether to call a tool, if it has a tool-call parser",
       [](S s, V v) { s.serve.frontend.enable_auto_tool_choice = v.boolean(); }},
      {"tool-call-parser", kOne, "NAME", "",
       "How the model writes its calls, such as `hermes` or `qwen3_coder`, or `none`; by default the chat template decides",
       set_tool_parser},
      {"structured-outputs-config", kOne, "JSON", "",
       "`backend`, `disable_any_whitespace` and `reasoning_parser`, as the flags below",
       set_structured_outputs},
      {"reasoning-parser", kOne, "NAME", "",
       "How the model marks its reasoning, such as `deepseek_r1` or `qwen3`, or `none`; by default the chat template decides",
       set_reasoning_parser},
      {"guided-decoding-disable-any-whitespace", kSwitch, "", "false",
       "Leave the model no choice of white space in structured JSON", set_compact_json},
      {"guided-decoding-backend", kOne, "NAME", "auto", "`auto` or `xgrammar`, which are the same",
       set_backend},
  };
}

std::vector<Flag> server_flags() {
  return {
      {.name = "host", .placeholder = "ADDRESS", .default_value = "127.0.0.1",
       .help = "Where to listen, also `TENON_HOST`; `0.0.0.0` lets other machines in, as vLLM does by default",
       .apply = [](S s, V v) { s.serve.server.host = v.nonempty_text(); }, .variable = "TENON_HOST"},
      {"port", kOne, "PORT", "8000", "The port; `0` picks a free one, which the start-up line names",
       [](S s, V v) { s.serve.server.port = v.integer(0, 65535); }},
      {"uds", kOne, "PATH", "", "Listen on this Unix socket, in place of the host and port",
       [](S s, V v) { s.serve.server.uds = text_if_set(v); }},
      {"root-path", kOne, "PATH", "", "The prefix under which a proxy serves the routes", set_root_path},
      {"max-body-bytes", kOne, "SIZE", "64MiB", "The largest request body; with Whisper the default is 128MiB",
       [](S s, V v) { s.serve.server.max_body_bytes = v.positive_bytes(); }},
      {"max-connections", kOne, "N", "4096", "The most open connections",
       [](S s, V v) { s.serve.server.max_connections = v.integer(1); }},
      {"max-queued-requests", kOne, "N", "4096", "The most sequences that wait for the engine; more get 503",
       [](S s, V v) { s.serve.server.max_queued_requests = v.integer(1); }},
      {"idle-timeout", kOne, "SECONDS", "120",
       "How long a connection may go without sending a request or taking any of its reply",
       [](S s, V v) { s.serve.server.idle_timeout_seconds = v.integer(1); }},
      {"shutdown-timeout", kOne, "SECONDS", "30",
       "How long open requests may go on after SIGTERM; `0` ends them at once",
       [](S s, V v) { s.serve.server.shutdown_timeout_seconds = v.integer(0, kSecondsInDay); }},
      {"disable-fastapi-docs", kSwitch, "", "false", "Serve neither the page at `/` nor `/openapi.json`",
       [](S s, V v) { s.serve.server.serve_docs = !v.boolean(); }},
  };
}

std::vector<Flag> access_flags() {
  return {
      {.name = "api-key", .arity = kMany, .placeholder = "KEY...",
       .help = "Requests must bring one of these as a bearer token. Other users of a machine can read a "
               "command line, so prefer `VLLM_API_KEY` or `--config`",
       .apply = set_api_keys, .variable = "VLLM_API_KEY", .secret = true},
      {.name = "allow-runtime-lora-updating", .arity = kSwitch, .default_value = "false",
       .help = "Let requests load and unload adapters, from any folder or Hugging Face name; also "
               "`VLLM_ALLOW_RUNTIME_LORA_UPDATING`",
       .apply = [](S s, V v) { s.serve.server.allow_runtime_lora_updating = v.boolean(); },
       .variable = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"},
      {.name = "server-dev-mode", .arity = kSwitch, .default_value = "false",
       .help = "Let requests put the engine to sleep and load weights from any folder; also `VLLM_SERVER_DEV_MODE`",
       .apply = [](S s, V v) { s.serve.server.dev_mode = v.boolean(); },
       .variable = "VLLM_SERVER_DEV_MODE"},
      {"ssl-certfile", kOne, "FILE", "", "Speak TLS, with this PEM chain of certificates",
       [](S s, V v) {
         s.serve.server.ssl_certfile = v.optional_text();
         s.serve.engine.tls_bytes = s.serve.server.ssl_certfile.empty() ? 0 : kTlsAllowance;
       }},
      {"ssl-keyfile", kOne, "FILE", "", "The private key of that certificate",
       [](S s, V v) { s.serve.server.ssl_keyfile = v.optional_text(); }},
      {"ssl-ca-certs", kOne, "FILE", "", "The authorities that sign clients' certificates",
       [](S s, V v) { s.serve.server.ssl_ca_certs = v.optional_text(); }},
      {"ssl-cert-reqs", kOne, "N", "0", "A client's certificate is `0` not asked for, `1` optional or `2` required",
       [](S s, V v) { s.serve.server.ssl_cert_reqs = v.integer(0, 2); }},
      {"allowed-hosts", kOne, "LIST", "[]",
       "The names that `Host` may hold besides addresses and `localhost`, such as a proxy's; `*` is any. Without "
       "this flag, only a server on loopback with no key checks that header",
       [](S s, V v) { s.serve.server.allowed_hosts = v.text_list(); }},
      {"allowed-origins", kOne, "LIST", "[]", "The origins whose pages may call the API (CORS); `*` is any",
       [](S s, V v) { s.serve.server.allowed_origins = v.text_list(); }},
      {"allowed-methods", kOne, "LIST", R"(["*"])", "The methods that those pages may use",
       [](S s, V v) { s.serve.server.allowed_methods = v.text_list(); }},
      {"allowed-headers", kOne, "LIST", R"(["*"])", "The headers that they may send",
       [](S s, V v) { s.serve.server.allowed_headers = v.text_list(); }},
      {"allow-credentials", kSwitch, "", "false", "Let them send cookies and client certificates",
       [](S s, V v) { s.serve.server.allow_credentials = v.boolean(); }},
  };
}

std::vector<Flag> log_flags() {
  return {
      {"uvicorn-log-level", kOne, "LEVEL", "", "The level, if neither `--log-level` nor its variable is set",
       set_log_level},
      {.name = "log-level", .placeholder = "LEVEL", .default_value = "info",
       .help = "`debug`, `info`, `warning` or `error`, in either case; also `VLLM_LOGGING_LEVEL`",
       .apply = set_log_level, .variable = "VLLM_LOGGING_LEVEL"},
      {"log-format", kOne, "FORMAT", "text", "`text`, or `json` for one object on each line",
       [](S s, V v) { s.serve.log.json = v.choice({"text", "json"}) == 1; }},
      {"disable-log-stats", kSwitch, "", "false", "Leave out the periodic line on throughput and the cache",
       [](S s, V v) { s.serve.server.log_stats = !v.boolean(); }},
      {"enable-log-requests", kSwitch, "", "true", "Log a line for each request; it never holds a prompt",
       [](S s, V v) { s.serve.server.log_requests = v.boolean(); }},
      {"disable-log-requests", kSwitch, "", "false", "Leave out that line", disable_request_log},
      {"disable-uvicorn-access-log", kSwitch, "", "false", "The same", disable_request_log},
      {"otlp-traces-endpoint", kOne, "URL", "", "Send a span for each request to this OTLP/HTTP collector",
       [](S s, V v) { s.serve.frontend.otlp_traces_endpoint = text_if_set(v); }},
  };
}
// clang-format on

}  // namespace tenon
