#include "cli/bench/serve_bench.h"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>
#include "base/environment.h"
#include "base/log.h"
#include "cli/bench/load_generator.h"
#include "cli/bench/result_file.h"
#include "cli/terminal.h"
#include "hub/hub.h"
#include "hub/names.h"
#include "hub/progress.h"

namespace tenon::cli {
namespace {

Api api_of(const std::string& backend) {
  if (backend == "openai" || backend == "vllm") return Api::kCompletions;
  if (backend == "openai-chat") return Api::kChat;
  if (backend == "openai-embeddings") return Api::kEmbeddings;
  throw UsageError(
      "--backend {} is not supported; the backends are openai, vllm, openai-chat and openai-embeddings",
      backend);
}

Target target_of(const ServeBenchOptions& options, std::string_view route) {
  std::string base = options.base_url;
  if (base.empty()) {
    const bool is_ipv6 = options.host.find(':') != std::string::npos && !options.host.starts_with('[');
    base = fmt::format("http://{}:{}", is_ipv6 ? "[" + options.host + "]" : options.host, options.port);
  }
  if (!base.starts_with("http://") && !base.starts_with("https://"))
    throw UsageError("--base-url must begin with http:// or https://");
  while (base.ends_with('/')) base.pop_back();
  // OpenAI's clients are given an address that ends so.
  if (base.ends_with("/v1") && route.starts_with("/v1/")) route.remove_prefix(3);
  Target target{.url = base + std::string(route), .insecure = options.insecure};
  std::string key = first_variable({"OPENAI_API_KEY"});
  for (const auto& [name, value] : options.headers) {
    target.headers.push_back(fmt::format("{}: {}", name, value));
    if (hub::lower_case(name) == "authorization") key.clear();
  }
  if (!key.empty()) target.headers.push_back("Authorization: Bearer " + key);
  return target;
}

std::string route_of(const ServeBenchOptions& options, Api api) {
  const std::string_view usual = api == Api::kChat         ? "/chat/completions"
                                 : api == Api::kEmbeddings ? "/embeddings"
                                                           : "/completions";
  if (options.endpoint.empty()) return fmt::format("/v1{}", usual);
  if (!options.endpoint.ends_with(usual) ||
      (api != Api::kChat && options.endpoint.ends_with("/chat/completions"))) {
    throw UsageError("--endpoint {} does not suit --backend {}, which speaks to /v1{}", options.endpoint,
                     options.backend, usual);
  }
  return options.endpoint;
}

size_t append_to(char* data, size_t /*one*/, size_t size, void* text) {
  constexpr size_t kLongest = size_t{16} << 20;
  return static_cast<std::string*>(text)->append(data, size).size() <= kLongest ? size : CURL_WRITEFUNC_ERROR;
}

// The server's list of models, for which it has `seconds` to get ready.
Json list_models(const Target& target, int seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  const CurlHeaders headers = target.header_list();
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    std::string body;
    CurlHandle handle;
    target.aim(handle, headers);
    handle.set(CURLOPT_TIMEOUT, 30L);
    handle.set(CURLOPT_WRITEFUNCTION, &append_to);
    handle.set(CURLOPT_WRITEDATA, &body);
    const CURLcode code = curl_easy_perform(handle.get());
    if (code == CURLE_OK && handle.status() == 200) return json_or_null(body);
    if (std::chrono::steady_clock::now() < deadline) continue;
    const std::string url = hub::without_credentials(target.url);
    if (code == CURLE_OK)
      throw Error("{} answered {}: {}", url, handle.status(), error_message(json_or_null(body)));
    throw Error("no server answers at {} ({}); start one, or give --base-url", url, curl_easy_strerror(code));
  }
}

// Fills in the names that were left to the server.
void find_names(ServeBenchOptions& options) {
  Json models;
  if (options.model.empty() || options.ready_check_timeout_sec > 0) {
    models = list_models(target_of(options, "/v1/models"), options.ready_check_timeout_sec);
  }
  if (options.model.empty()) {
    if (options.served_model_name.empty()) options.served_model_name = text_at(models, "/data/0/id");
    options.model = text_at(models, "/data/0/root");
  }
  if (options.model.empty()) options.model = options.served_model_name;
  if (options.model.empty()) throw Error("the server lists no model; give --model");
  if (options.served_model_name.empty()) options.served_model_name = options.model;
  if (options.tokenizer.empty()) options.tokenizer = options.model;
}

std::filesystem::path find_tokenizer(const std::string& name) {
  try {
    return find_model(name, {.config = false, .weights = false}, {});
  } catch (const ModelError& error) {
    throw Error("{}. --tokenizer says where the model's tokenizer is", error.what());
  }
}

// What every request has besides its prompt.
Json common_fields(const ServeBenchOptions& options, Api api) {
  Json fields = Json::object();
  if (api == Api::kEmbeddings) {
    if (!options.sampling.empty()) throw UsageError("--backend {} takes no sampling flags", options.backend);
    fields["truncate_prompt_tokens"] = -1;
  } else {
    fields = {{"stream", true}, {"stream_options", {{"include_usage", true}}}};
    if (api == Api::kCompletions) fields["repetition_penalty"] = 1.0;
    if (options.ignore_eos || options.dataset.is_random()) fields["ignore_eos"] = true;
  }
  for (const auto& [name, value] : options.sampling) {
    const bool is_whole = value == std::floor(value) && std::abs(value) <= INT_MAX;
    fields[name] = is_whole ? Json(static_cast<int>(value)) : Json(value);
  }
  const Json extra = json_or_null(options.extra_body);
  if (!extra.is_object()) throw UsageError("--extra-body must be a JSON object");
  fields.update(extra);
  return fields;
}

std::vector<Exchange> exchanges_for(const std::vector<Sample>& samples, Api api, const std::string& model,
                                    const Json& fields) {
  std::vector<Exchange> exchanges;
  for (const Sample& sample : samples) {
    Json body{{"model", model}};
    if (api == Api::kChat) {
      const Json part{{"type", "text"}, {"text", sample.prompt_as_json()}};
      body["messages"] = Json::array({{{"role", "user"}, {"content", Json::array({part})}}});
    } else {
      body[api == Api::kEmbeddings ? "input" : "prompt"] = sample.prompt_as_json();
    }
    if (api != Api::kEmbeddings)
      body[api == Api::kChat ? "max_completion_tokens" : "max_tokens"] = sample.output_len;
    // A null takes away a field that the server would refuse.
    body.merge_patch(fields);
    exchanges.push_back({.api = api, .body = body.dump(), .prompt_tokens = sample.prompt_len});
  }
  return exchanges;
}

// The gaps have a gamma distribution, and are scaled so that the whole run has exactly the rate.
void schedule(std::vector<Exchange>& exchanges, const ServeBenchOptions& options) {
  const double rate = options.report.request_rate;
  if (std::isinf(rate)) return;
  std::mt19937_64 random(options.dataset.seed);
  double time = 0;
  for (Exchange& exchange : exchanges) {
    time += std::isinf(options.burstiness) ? 1 : std::gamma_distribution(options.burstiness)(random);
    exchange.due = time;
  }
  const double scale = static_cast<double>(exchanges.size()) / rate / std::max(time, 1e-300);
  for (Exchange& exchange : exchanges) exchange.due *= scale;
}

double send_all(const char* name, std::vector<Exchange>& exchanges, const Target& target,
                const ServeBenchOptions& options) {
  hub::Progress progress(name, exchanges.size(), !options.disable_tqdm, hub::Progress::Unit::kItems);
  progress.update(0);
  return generate_load(target, exchanges, options.report.max_concurrency.value_or(INT_MAX),
                       [&](size_t ended) { progress.update(ended); });
}

// Logs each cause once, and returns how many have failed.
size_t log_failures(const std::vector<Exchange>& exchanges) {
  constexpr size_t kCausesShown = 10;
  std::map<std::string_view, size_t> causes;
  size_t failed = 0;
  for (const Exchange& exchange : exchanges) {
    if (exchange.succeeded()) continue;
    ++failed;
    if (causes.size() < kCausesShown || causes.contains(exchange.error)) ++causes[exchange.error];
  }
  for (const auto& [cause, count] : causes)
    log::warning("{} of {} requests failed: {}", count, exchanges.size(), cause);
  return failed;
}

// Empty if none is wanted.
std::filesystem::path result_path(const ServeBenchOptions& options, std::string_view date) {
  if (!options.save_result && !options.append_result) return {};
  if (!options.result_dir.empty()) std::filesystem::create_directories(options.result_dir);
  const ReportOptions& load = options.report;
  const bool is_whole =
      std::isfinite(load.request_rate) && load.request_rate == std::floor(load.request_rate);
  const std::string usual = fmt::format(
      "{}-{}{}qps{}-{}-{}.json", options.label.empty() ? options.backend : options.label, load.request_rate,
      is_whole ? ".0" : "", load.max_concurrency ? fmt::format("-concurrency{}", *load.max_concurrency) : "",
      options.model.substr(options.model.rfind('/') + 1), date);
  return std::filesystem::path(options.result_dir) /
         (options.result_filename.empty() ? usual : options.result_filename);
}

Json describe_run(const ServeBenchOptions& options, std::string_view date) {
  const auto number_or_inf = [](double value) { return std::isinf(value) ? Json("inf") : Json(value); };
  Json result{{"date", date},
              {"endpoint_type", options.backend},
              {"backend", options.backend},
              {"label", options.label.empty() ? Json() : Json(options.label)},
              {"model_id", options.model},
              {"tokenizer_id", options.skip_tokenizer_init ? Json() : Json(options.tokenizer)},
              {"num_prompts", options.dataset.num_prompts}};
  for (const auto& [key, value] : options.metadata) result[key] = value;
  result["request_rate"] = number_or_inf(options.report.request_rate);
  result["burstiness"] = number_or_inf(options.burstiness);
  result["max_concurrency"] = options.report.max_concurrency ? Json(*options.report.max_concurrency) : Json();
  return result;
}

std::string local_date() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%Y%m%d-%H%M%S}", *::localtime_r(&now, &local));
}

}  // namespace

void bench_serve(ServeBenchOptions options) {
  options.dataset.check();
  options.report.check();
  if (!(options.burstiness > 0)) throw UsageError("--burstiness must be above 0");
  const Api api = api_of(options.backend);
  const Target target = target_of(options, route_of(options, api));
  const Json fields = common_fields(options, api);
  find_names(options);
  const std::string date = local_date();
  const std::filesystem::path path = result_path(options, date);
  check_result_path(path);

  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  Vocabulary vocabulary;
  if (!options.skip_tokenizer_init) {
    const std::filesystem::path folder = find_tokenizer(options.tokenizer);
    tokenizer.emplace(folder);
    // For a chat, the server applies it.
    if (api == Api::kCompletions && options.dataset.name == "custom")
      chat_template = ChatTemplate::load(folder);
    vocabulary = {&*tokenizer, tokenizer->size(), chat_template ? &*chat_template : nullptr};
  }
  const Workload workload = draw_workload(options.dataset, vocabulary);

  std::vector<Exchange> warmups = exchanges_for(workload.warmups, api, options.served_model_name, fields);
  std::vector<Exchange> exchanges = exchanges_for(workload.measured, api, options.served_model_name, fields);
  schedule(exchanges, options);
  send_all("Warm-up", warmups, target, options);
  log_failures(warmups);
  const double seconds = send_all("Requests", exchanges, target, options);
  const size_t failed = log_failures(exchanges);
  for (Exchange& exchange : exchanges) {
    if (exchange.output_tokens || api == Api::kEmbeddings) continue;
    exchange.output_tokens =
        tokenizer ? tokenizer->encode(exchange.text, false).size() : exchange.arrivals.size();
  }

  Json result = describe_run(options, date);
  print(report_serving(exchanges, seconds, options.report, result));
  if (!path.empty()) save_result(path, result, options.append_result);
  if (failed == exchanges.size())
    throw Error("no request to {} succeeded", hub::without_credentials(target.url));
}

}  // namespace tenon::cli
