// Reads command lines of `tenon serve`, one JSON array a line, and prints what each means or why it is wrong.
// With an argument, prints the table of flags instead.

#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "flags/flags.h"

namespace tenon {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::optional<DType>& type) { return type ? Json(std::string(name_of(*type))) : Json(); }

const char* device_name(Device device) {
  return std::array{"cpu", "cuda", "rocm"}.at(static_cast<size_t>(device));
}

void describe_media(const EngineOptions& engine, const FrontendOptions& frontend, Json& json) {
  json["limit_mm_per_prompt"] = Json::object();
  for (const auto& [modality, limit] : engine.limit_mm_per_prompt)
    json["limit_mm_per_prompt"][modality] = limit;
  json["mm_encoder_tp_mode"] = engine.mm_encoder_tp_mode == EncoderMode::kData ? "data" : "weights";
  json["mm_encoder_devices"] = Json::array();
  for (const auto [kind, index] : engine.mm_encoder_devices) {
    json["mm_encoder_devices"].push_back(Json::array({device_name(kind), index}));
  }
  json["mm_encoder_cache_pieces"] = or_null(engine.mm_encoder_cache_pieces);
  json["media_pool_bytes"] = engine.media_pool_bytes;
  json["mm_processor_kwargs"] = frontend.mm_processor_kwargs;
  json["media_io_kwargs"] = frontend.media_io_kwargs;
  json["trust_request_special_tokens"] = frontend.trust_request_special_tokens;
  json["max_media_bytes"] = frontend.max_media_bytes;
  json["allowed_local_media_path"] = frontend.allowed_local_media_path.string();
  json["allowed_media_domains"] = frontend.allowed_media_domains;
  json["media_fetch_timeout"] = frontend.media_fetch_timeout_seconds;
}

void describe_serving(const ServeOptions& options, Json& json) {
  const auto& [model, engine, frontend, server, log] = options;
  json["enable_auto_tool_choice"] = frontend.enable_auto_tool_choice;
  json["tool_call_parser"] = frontend.tool_call_parser;
  json["reasoning_parser"] = frontend.reasoning_parser;
  json["guided_decoding_disable_any_whitespace"] = frontend.disable_any_whitespace;
  json["otlp_traces_endpoint"] = frontend.otlp_traces_endpoint;
  json["stall_timeout"] = engine.stall_timeout_seconds;
  json["distributed_timeout"] = engine.distributed_timeout_seconds;
  json["hosts"] = engine.hosts;
  json["uds"] = server.uds.string();
  json["root_path"] = server.root_path;
  json["api_key"] = server.api_keys;
  json["ssl_keyfile"] = server.ssl_keyfile.string();
  json["ssl_certfile"] = server.ssl_certfile.string();
  json["ssl_ca_certs"] = server.ssl_ca_certs.string();
  json["ssl_cert_reqs"] = server.ssl_cert_reqs;
  json["allowed_hosts"] = server.allowed_hosts;
  json["allowed_origins"] = server.allowed_origins;
  json["allowed_methods"] = server.allowed_methods;
  json["allowed_headers"] = server.allowed_headers;
  json["allow_credentials"] = server.allow_credentials;
  json["allow_runtime_lora_updating"] = server.allow_runtime_lora_updating;
  json["server_dev_mode"] = server.dev_mode;
  json["max_connections"] = server.max_connections;
  json["max_queued_requests"] = server.max_queued_requests;
  json["shutdown_timeout"] = server.shutdown_timeout_seconds;
  json["disable_log_stats"] = !server.log_stats;
  json["enable_log_requests"] = server.log_requests;
  json["disable_fastapi_docs"] = !server.serve_docs;
  json["log_level"] = std::array{"debug", "info", "warning", "error"}.at(static_cast<size_t>(log.level));
  json["log_format"] = log.json ? "json" : "text";
}

Json describe(const SpeculationOptions& options) {
  if (options.method == SpeculationOptions::Method::kOff) return {};
  Json json;
  json["tokens"] = options.tokens;
  if (options.disable_by_batch_size) json["disable_by_batch_size"] = *options.disable_by_batch_size;
  if (options.method == SpeculationOptions::Method::kNgram) {
    json["lookup"] = Json::array({options.lookup_min, options.lookup_max});
  } else {
    if (options.uses_head())
      json["head"] = options.method == SpeculationOptions::Method::kMtp ? "mtp" : "eagle3";
    json["draft"] =
        Json::array({options.model, options.revision, std::string(name_of(options.quantization))});
  }
  return json;
}

Json describe(const ServeSettings& settings) {
  const auto& [model, engine, frontend, server, log] = settings.serve;
  Json json;
  json["model"] = model;
  json["revision"] = settings.hub.revision;
  json["download_dir"] = settings.hub.download_dir.string();
  json["hf_token"] = settings.hub.token;
  json["ignore_patterns"] = settings.hub.ignore_patterns;
  json["tokenizer"] = settings.tokenizer;
  json["tokenizer_revision"] = settings.tokenizer_revision;
  json["distributed_executor_backend"] = settings.on_ray ? "ray" : "mp";
  json["without_effect"] = settings.without_effect;
  json["dtype"] = or_null(engine.dtype);
  json["kv_cache_dtype"] = or_null(engine.kv_cache_dtype);
  json["quantization"] = std::string(name_of(engine.quantization));
  json["speculative_config"] = describe(engine.speculation);
  json["load_format"] = engine.load_format == LoadFormat::kDummy ? "dummy" : "safetensors";
  json["hf_overrides"] = engine.hf_overrides.empty() ? Json() : parse_json(engine.hf_overrides, "overrides");
  json["max_model_len"] = or_null(engine.max_model_len);
  json["max_logprobs"] = engine.max_logprobs;
  json["seed"] = engine.seed.value_or(0);
  json["enable_lora"] = engine.lora.enabled;
  json["max_loras"] = engine.lora.max_loras;
  json["max_lora_rank"] = engine.lora.max_lora_rank;
  json["max_cpu_loras"] = engine.lora.max_cpu_loras.value_or(0);
  json["gpu_memory_utilization"] = engine.gpu_memory_utilization;
  json["kv_cache_memory_bytes"] = or_null(engine.kv_cache_memory_bytes);
  json["num_gpu_blocks_override"] = or_null(engine.num_gpu_blocks_override);
  json["block_size"] = engine.block_size;
  json["enable_prefix_caching"] = engine.enable_prefix_caching;
  json["max_num_seqs"] = engine.max_num_seqs;
  json["max_num_batched_tokens"] = or_null(engine.max_num_batched_tokens);
  json["enable_chunked_prefill"] = engine.enable_chunked_prefill;
  json["scheduling_policy"] = engine.scheduling_policy == SchedulingPolicy::kFcfs ? "fcfs" : "priority";
  json["tensor_parallel_size"] = engine.tensor_parallel_size;
  json["pipeline_parallel_size"] = engine.pipeline_parallel_size;
  json["data_parallel_size"] = engine.data_parallel_size;
  json["device"] = engine.device_is_open ? "auto" : device_name(engine.device);
  json["devices"] = engine.gpus;
  json["device_bf16"] = engine.gpus_have_bf16;
  json["device_fp8"] = engine.gpus_have_fp8;
  json["device_nvlink"] = engine.gpus_have_nvlink;
  json["enable_sleep_mode"] = engine.enable_sleep_mode;
  json["logprobs_mode"] = std::string(engine.logprobs_mode.processed ? "processed" : "raw") +
                          (engine.logprobs_mode.logits ? "_logits" : "_logprobs");
  json["kernel_tuning_seconds"] = engine.kernel_tuning_seconds;
  json["enforce_eager"] = engine.enforce_eager;
  json["cpu_cache_bytes"] = or_null(settings.cpu_cache_bytes);
  json["device_memory"] = engine.device_memory;
  json["host_pool_bytes"] = engine.host_pool_bytes;
  json["threads"] = or_null(engine.threads);
  json["served_model_name"] = frontend.served_model_names;
  json["chat_template"] = or_null(frontend.chat_template);
  json["response_role"] = frontend.response_role;
  json["lora_dtype"] = frontend.adapters.dtype ? name_of(*frontend.adapters.dtype) : "auto";
  json["lora_modules"] = Json::object();
  for (const LoraModule& module : frontend.adapters.modules) json["lora_modules"][module.name] = module.path;
  json["generation_config"] = frontend.generation_config;
  json["override_generation_config"] = frontend.override_generation_config;
  json["skip_tokenizer_init"] = frontend.skip_tokenizer_init;
  json["enable_prompt_tokens_details"] = frontend.enable_prompt_tokens_details;
  json["enable_force_include_usage"] = frontend.enable_force_include_usage;
  json["default_chat_template_kwargs"] = frontend.default_chat_template_kwargs;
  json["chat_template_content_format"] = !frontend.content_as_parts   ? "auto"
                                         : *frontend.content_as_parts ? "openai"
                                                                      : "string";
  json["return_tokens_as_token_ids"] = frontend.return_tokens_as_token_ids;
  json["host"] = server.host;
  json["port"] = server.port;
  json["max_body_bytes"] = server.body_limit();
  json["idle_timeout"] = server.idle_timeout_seconds;
  describe_media(engine, frontend, json);
  describe_serving(settings.serve, json);
  return json;
}

Json describe(const Flag& flag) {
  Json json;
  json["name"] = std::string(flag.name);
  json["default"] = std::string(flag.default_value);
  json["alias"] = std::string(flag.alias);
  json["placeholder"] = std::string(flag.placeholder);
  json["help"] = std::string(flag.help);
  json["group"] = std::string(flag.group);
  json["harmless"] = std::vector<std::string>(flag.harmless.begin(), flag.harmless.end());
  json["switch"] = flag.arity == Flag::Arity::kSwitch;
  json["honoured"] = flag.support == Flag::Support::kHonoured;
  json["refused"] = flag.support == Flag::Support::kRefused;
  return json;
}

Json interpret(const std::string& line) {
  try {
    return describe(resolve_flags(split_arguments(parse_json(line, "line").get<std::vector<std::string>>())));
  } catch (const UsageError& error) {
    return error.what();
  }
}

}  // namespace
}  // namespace tenon

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    for (const tenon::Flag& flag : tenon::serve_flags()) std::cout << tenon::describe(flag).dump() << '\n';
    return 0;
  }
  for (std::string line; std::getline(std::cin, line);) std::cout << tenon::interpret(line).dump() << '\n';
}
