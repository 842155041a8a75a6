#include <array>

#include "base/bytes.h"
#include "frontend/flags.h"
#include "frontend/flags_gpus.h"
#include "frontend/flags_media.h"
#include "frontend/flags_value.h"

// Flags are applied in the order of this table. Ranges that depend on the model are the engine's to check.
namespace tenon {
namespace {

using enum Flag::Arity;
using Flags = std::vector<Flag>;
using S = ServeSettings&;
using V = const FlagValue&;

constexpr int kSecondsInDay = 24 * 60 * 60;

std::optional<int> optional_integer(V v) { return v.is_none() ? std::nullopt : std::optional(v.integer()); }
std::optional<int> optional_count(V v) { return v.is_none() ? std::nullopt : std::optional(v.count()); }
std::optional<uint64_t> optional_bytes(V v) { return v.is_none() ? std::nullopt : std::optional(v.bytes()); }
std::string optional_text(V v) { return v.is_none() ? "" : v.nonempty_text(); }

uint64_t positive_bytes(V v) {
  if (v.bytes() == 0) v.reject("a size above zero");
  return v.bytes();
}

std::vector<uint64_t> capacities(V v) {
  std::vector<uint64_t> sizes;
  v.for_each_item([&](V item) {
    // "24" or "24576" is a size whose unit was forgotten.
    if (item.bytes() < kMiB) item.reject("sizes of at least 1MiB, such as 24GiB");
    sizes.push_back(item.bytes());
  });
  return sizes;
}

// clang-format off
Flags model_flags() {
  return {
      {"model", kOne, "MODEL", "", "A folder or a Hugging Face name; usually given as the first argument",
       [](S s, V v) { s.serve.model = v.nonempty_text(); }},
      {"revision", kOne, "REVISION", "main", "The branch, tag or commit to download",
       [](S s, V v) { if (!v.is_none()) s.hub.revision = v.nonempty_text(); }},
      {"download-dir", kOne, "FOLDER", "", "A cache folder to use in place of Hugging Face's",
       [](S s, V v) { s.hub.download_dir = optional_text(v); }},
      {"tokenizer", kOne, "MODEL", "", "Take the tokenizer and chat template from another folder or name",
       [](S s, V v) { s.tokenizer = optional_text(v); }},
      {"tokenizer-revision", kOne, "REVISION", "", "The branch, tag or commit of the tokenizer",
       [](S s, V v) { s.tokenizer_revision = optional_text(v); }},
      {"skip-tokenizer-init", kSwitch, "", "false", "Load no tokenizer: prompts and replies are token ids",
       [](S s, V v) { s.serve.frontend.skip_tokenizer_init = v.boolean(); }},
      {"load-format", kOne, "FORMAT", "auto", "auto, safetensors, or dummy for random weights",
       [](S s, V v) {
         const bool dummy = v.choice({"dummy", "auto", "safetensors", "hf"}) == 0;
         s.serve.engine.load_format = dummy ? LoadFormat::kDummy : LoadFormat::kSafetensors;
       }},
      {"dtype", kOne, "TYPE", "auto", "Of the weights: auto (as saved), bfloat16, float16 or float32",
       [](S s, V v) { s.serve.engine.dtype = v.dtype(); }},
      {"max-model-len", kOne, "TOKENS", "",
       "The longest prompt plus reply: 8k is 8000, 8K is 8192, auto or -1 the longest that fits",
       [](S s, V v) {
         const bool longest = v.text() == "auto" || v.text() == "-1";
         s.serve.engine.max_model_len = longest ? EngineOptions::kLongestThatFits : optional_count(v);
       }},
      {"hf-overrides", kOne, "JSON", "", "Values that take the place of config.json's",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.hf_overrides = v.json_object(); }},
      {"rope-scaling", kOne, "JSON", "", "Overrides rope_scaling in config.json",
       [](S s, V v) { if (!v.is_none()) v.store_json_object(s.serve.engine.hf_overrides, "rope_scaling"); }},
      {"rope-theta", kOne, "NUMBER", "", "Overrides rope_theta in config.json",
       [](S s, V v) {
         if (!v.is_none()) v.store_positive_number(s.serve.engine.hf_overrides, "rope_theta");
       }},
  };
}

Flags request_flags() {
  return {
      {"served-model-name", kMany, "NAME...", "", "The model's names in the API; replies use the first",
       [](S s, V v) { s.serve.frontend.served_model_names = v.nonempty_texts(); }},
      {"chat-template", kOne, "TEMPLATE", "", "A Jinja file, or its text, in place of the model's template",
       [](S s, V v) { if (!v.is_none()) s.serve.frontend.chat_template = v.template_text(); }},
      {"response-role", kOne, "ROLE", "assistant", "The role of chat replies",
       [](S s, V v) { s.serve.frontend.response_role = v.nonempty_text(); }},
      {"generation-config", kOne, "SOURCE", "auto",
       "Sampling defaults: auto (the model's generation_config.json), vllm (none), or a folder",
       [](S s, V v) { s.serve.frontend.generation_config = v.nonempty_text(); }},
      {"override-generation-config", kOne, "JSON", "", "Values that take the place of those defaults",
       [](S s, V v) { s.serve.frontend.override_generation_config = v.json_object(); }},
      {"seed", kOne, "N", "0", "Seeds the requests that bring no seed of their own",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.seed = v.unsigned_integer(); }},
      {"max-logprobs", kOne, "N", "20", "The most log-probabilities a request may ask per token; -1 for all",
       [](S s, V v) { s.serve.engine.max_logprobs = v.integer(); }},
      {"enable-prompt-tokens-details", kSwitch, "", "false", "Report cached prompt tokens in usage",
       [](S s, V v) { s.serve.frontend.enable_prompt_tokens_details = v.boolean(); }},
      {"return-tokens-as-token-ids", kSwitch, "", "false", "Write tokens in log-probabilities as token_id:N",
       [](S s, V v) { s.serve.frontend.return_tokens_as_token_ids = v.boolean(); }},
  };
}

Flags server_flags() {
  return {
      {"host", kOne, "ADDRESS", "127.0.0.1", "Where to listen; 0.0.0.0 lets other machines in",
       [](S s, V v) { s.serve.server.host = v.nonempty_text(); }},
      {"port", kOne, "PORT", "8000", "The port; 0 picks a free one",
       [](S s, V v) { s.serve.server.port = v.integer(0, 65535); }},
      {"max-body-bytes", kOne, "SIZE", "32MiB", "The largest request body",
       [](S s, V v) { s.serve.server.max_body_bytes = positive_bytes(v); }},
      {"idle-timeout", kOne, "SECONDS", "120", "How long a client may send or read nothing",
       [](S s, V v) { s.serve.server.idle_timeout_seconds = v.integer(1); }},
  };
}

Flags memory_flags() {
  return {
      {"kv-cache-memory-bytes", kOne, "SIZE", "",
       "The KV cache of each rank, such as 2GiB; VLLM_CPU_KVCACHE_SPACE gives it in GiB",
       [](S s, V v) { s.serve.engine.kv_cache_memory_bytes = optional_bytes(v); }, "--kv-cache-memory"},
      {"num-gpu-blocks-override", kOne, "N", "", "The KV cache as a number of blocks, on any device",
       [](S s, V v) { s.serve.engine.num_gpu_blocks_override = optional_integer(v); }},
      {"gpu-memory-utilization", kOne, "SHARE", "0.9", "The share of a device's memory that Tenon may use",
       [](S s, V v) { s.serve.engine.gpu_memory_utilization = v.number(); }},
      {"block-size", kOne, "TOKENS", "16", "The tokens in a block of the KV cache",
       [](S s, V v) { s.serve.engine.block_size = v.integer(); }},
      {"kv-cache-dtype", kOne, "TYPE", "auto", "auto (as --dtype), bfloat16, float16 or float32",
       [](S s, V v) { s.serve.engine.kv_cache_dtype = v.dtype(); }},
      {"enable-prefix-caching", kSwitch, "", "true", "Compute a prefix that prompts share only once",
       [](S s, V v) { s.serve.engine.enable_prefix_caching = v.boolean(); }},
      {"host-pool-bytes", kOne, "SIZE", "256MiB", "What request bodies and pending results may hold at once",
       [](S s, V v) { s.serve.engine.host_pool_bytes = positive_bytes(v); }},
  };
}

Flags batching_flags() {
  return {
      {"max-num-seqs", kOne, "N", "256", "The most sequences that run at once",
       [](S s, V v) { s.serve.engine.max_num_seqs = v.count(); }},
      {"max-num-batched-tokens", kOne, "TOKENS", "", "The most tokens in a step",
       [](S s, V v) { s.serve.engine.max_num_batched_tokens = optional_count(v); }},
      {"enable-chunked-prefill", kSwitch, "", "true", "Spread a long prompt over several steps",
       [](S s, V v) { s.serve.engine.enable_chunked_prefill = v.boolean(); }},
      {"scheduling-policy", kOne, "POLICY", "fcfs", "fcfs (by arrival) or priority (lowest number first)",
       [](S s, V v) {
         const bool fcfs = v.choice({"fcfs", "priority"}) == 0;
         s.serve.engine.scheduling_policy = fcfs ? SchedulingPolicy::kFcfs : SchedulingPolicy::kPriority;
       }},
  };
}

Flags device_flags() {
  return {
      {"device", kOne, "DEVICE", "auto", "auto, cpu, cuda or rocm; GPUs can be planned for, but not yet served on",
       [](S s, V v) {
         constexpr std::array kDevices{Device::kCpu, Device::kCpu, Device::kCuda, Device::kRocm};
         s.serve.engine.device = kDevices.at(v.choice({"auto", "cpu", "cuda", "rocm"}));
       }},
      {"device-memory", kOne, "SIZE[,SIZE...]", "",
       "The capacity of each rank's device, such as 21.98GiB; by default, ranks share this machine's memory",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.device_memory = capacities(v); }},
      {.name = "gpu", .placeholder = "NAME[,NAME...]",
       .help = "Sets --device and --device-memory for a common card, such as t4, a10g, h100 or mi300x",
       .expand = expand_gpu},
      {"threads", kOne, "N", "", "Compute threads in all; by default, as many as affinity and cgroups allow",
       [](S s, V v) { s.serve.engine.threads = optional_integer(v); }},
      {"tensor-parallel-size", kOne, "N", "1", "The ranks that each layer is split over",
       [](S s, V v) { s.serve.engine.tensor_parallel_size = v.integer(); }, "-tp"},
      {"pipeline-parallel-size", kOne, "N", "1", "The stages that the layers are split into, each with its own ranks",
       [](S s, V v) { s.serve.engine.pipeline_parallel_size = v.integer(); }, "-pp"},
  };
}

Flags media_flags() {
  return {
      {"limit-mm-per-prompt", kOne, "JSON", "",
       R"(The most items in a prompt, as {"image": 2} or image=2,audio=1; with 0 no encoder is loaded)",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.limit_mm_per_prompt = media_limits(v); }},
      {"language-model-only", kSwitch, "", "false", "Load no encoder, as with limits of 0",
       [](S s, V v) { if (v.boolean()) s.serve.engine.limit_mm_per_prompt = {{"image", 0}, {"audio", 0}}; }},
      {"mm-processor-kwargs", kOne, "JSON", "", "Settings for the model's image or audio processor",
       [](S s, V v) { if (!v.is_none()) s.serve.frontend.mm_processor_kwargs = v.json_object(); }},
      {"mm-encoder-tp-mode", kOne, "MODE", "weights",
       "weights (each rank holds a part of the encoder) or data (each holds a copy, and takes its own items)",
       [](S s, V v) {
         const bool split = v.choice({"weights", "data"}) == 0;
         s.serve.engine.mm_encoder_tp_mode = split ? EncoderMode::kWeights : EncoderMode::kData;
       }},
      {"mm-encoder-devices", kOne, "DEVICE[,DEVICE...]", "",
       "Give the encoder ranks of its own, each on cpu, cuda:N or rocm:N",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.mm_encoder_devices = device_list(v); }},
      {"mm-encoder-cache-pieces", kOne, "N", "",
       "How many images, crops or 30 s stretches of sound the encoder's cache holds",
       [](S s, V v) { s.serve.engine.mm_encoder_cache_pieces = optional_integer(v); }},
      {"media-pool-bytes", kOne, "SIZE", "768MiB", "What images and clips may hold at once while they are decoded",
       [](S s, V v) { s.serve.engine.media_pool_bytes = positive_bytes(v); }},
      {"max-media-bytes", kOne, "SIZE", "64MiB", "The largest image or audio file",
       [](S s, V v) { s.serve.frontend.max_media_bytes = positive_bytes(v); }},
      {"allowed-local-media-path", kOne, "FOLDER", "", "Let requests name files under this folder with file: URLs",
       [](S s, V v) {
         if (!v.is_none() && !v.text().empty()) s.serve.frontend.allowed_local_media_path = v.folder();
       }},
      {"allowed-media-domains", kMany, "HOST...", "",
       "Fetch media only from these hosts, which may be private; by default, from any public one",
       [](S s, V v) { s.serve.frontend.allowed_media_domains = v.nonempty_texts(); }},
      {"media-fetch-timeout", kOne, "SECONDS", "30", "How long the fetch of one URL may take",
       [](S s, V v) { s.serve.frontend.media_fetch_timeout_seconds = v.integer(1, kSecondsInDay); }},
  };
}
// clang-format on

// A flag that only vLLM acts on.
struct Foreign {
  std::string_view name;
  Flag::Arity arity = kOne;
  std::vector<std::string_view> harmless;
  std::string_view alias;
};

void add_foreign(Flags& table, Flag::Support support, std::string_view reason,
                 const std::vector<Foreign>& flags) {
  for (const Foreign& flag : flags) {
    table.push_back({.name = flag.name,
                     .arity = flag.arity,
                     .help = reason,
                     .alias = flag.alias,
                     .support = support,
                     .harmless = flag.harmless});
  }
}

// They steer machinery that Tenon does not have, and no reply depends on them.
void add_flags_with_nothing_to_do(Flags& table) {
  add_foreign(table, Flag::Support::kNothingToDo, "",
              {{"trust-remote-code", kSwitch},
               {"code-revision"},
               {"enforce-eager", kSwitch},
               {"compilation-config", kOne, {}, "-cc"},
               {"cuda-graph-sizes", kMany},
               {"cudagraph-capture-sizes", kMany},
               {"max-seq-len-to-capture"},
               {"disable-custom-all-reduce", kSwitch},
               {"disable-cascade-attn", kSwitch},
               {"swap-space"},
               {"preemption-mode"},
               {"use-v2-block-manager", kSwitch},
               {"prefix-caching-hash-algo"},
               {"num-scheduler-steps"},
               {"async-scheduling", kSwitch},
               {"disable-async-output-proc", kSwitch},
               {"skip-mm-profiling", kSwitch},
               {"mm-processor-cache-gb"},
               {"mm-processor-cache-type"},
               {"mm-shm-cache-max-object-size-mb"},
               {"disable-mm-preprocessor-cache", kSwitch},
               {"mm-encoder-attn-backend"},
               {"disable-chunked-mm-input", kSwitch},
               {"disable-frontend-multiprocessing", kSwitch},
               {"worker-use-ray", kSwitch},
               {"max-parallel-loading-workers"},
               {"tokenizer-pool-size"},
               {"use-tqdm-on-load", kSwitch},
               {"disable-log-stats", kSwitch},
               {"disable-log-requests", kSwitch},
               {"max-log-len"},
               {"uvicorn-log-level"},
               {"disable-uvicorn-access-log", kSwitch},
               {"disable-fastapi-docs", kSwitch}});
}

// Ignoring one of these would serve something other than what was asked for.
void add_refused_flags(Flags& table) {
  const auto refuse = [&](std::string_view reason, const std::vector<Foreign>& flags) {
    add_foreign(table, Flag::Support::kRefused, reason, flags);
  };
  refuse("Tenon does not check API keys yet; keep it on 127.0.0.1, or behind a proxy that does",
         {{"api-key", kMany}});
  refuse("Tenon does not speak TLS yet; put it behind a proxy that does",
         {{"ssl-keyfile"}, {"ssl-certfile"}, {"ssl-ca-certs"}, {"ssl-cert-reqs", kOne, {"0"}}});
  refuse("Tenon has no CORS settings yet; put it behind a proxy that has",
         {{"allowed-origins"}, {"allowed-methods"}, {"allowed-headers"}, {"allow-credentials", kSwitch}});
  refuse("Tenon listens only on TCP so far; use --host and --port", {{"uds"}});
  refuse("Tenon serves only at the root so far; have the proxy strip the prefix",
         {{"root-path", kOne, {"", "/"}}});
  refuse("Tenon does not read flags from a file yet; give them on the command line", {{"config"}});
  refuse("Tenon does not parse tool calls or reasoning yet; without the flag they arrive as plain text",
         {{"enable-auto-tool-choice", kSwitch},
          {"tool-call-parser"},
          {"tool-parser-plugin"},
          {"reasoning-parser"},
          {"enable-reasoning", kSwitch}});
  refuse("Tenon has no structured output yet",
         {{"guided-decoding-backend", kOne, {"auto"}}, {"structured-outputs-config"}});
  refuse("Tenon does not export traces or log requests yet",
         {{"otlp-traces-endpoint"}, {"enable-log-requests", kSwitch}});
  refuse("Tenon serves only 16-bit and 32-bit weights so far; see --dtype",
         {{"quantization", kOne, {}, "-q"}});
  refuse("Tenon has no speculative decoding yet",
         {{"speculative-config"}, {"speculative-model"}, {"num-speculative-tokens"}});
  refuse("Tenon splits a model only by --tensor-parallel-size and --pipeline-parallel-size so far",
         {{"data-parallel-size", kOne, {"1"}, "-dp"}, {"enable-expert-parallel", kSwitch}});
  refuse("Tenon's ranks are threads of one process on one host",
         {{"distributed-executor-backend", kOne, {"mp", "uni", "ray"}},
          {"nnodes", kOne, {"1"}},
          {"api-server-count", kOne, {"1"}}});
  refuse("Tenon serves no video, and has no settings for how images and sound are decoded",
         {{"media-io-kwargs", kOne, {"{}"}}, {"video-pruning-rate", kOne, {"0"}}});
  refuse("Tenon runs the encoder itself, and neither takes nor sends embeddings; see --mm-encoder-devices",
         {{"enable-mm-embeds", kSwitch}, {"mm-encoder-only", kSwitch}});
  refuse("Tenon does not load adapters; merge them into the weights",
         {{"enable-lora", kSwitch}, {"lora-modules", kMany}, {"max-loras"}, {"max-lora-rank"}});
  refuse("Tenon only generates text",
         {{"task", kOne, {"auto", "generate"}}, {"runner", kOne, {"auto", "generate"}}});
  refuse("Tenon reads only config.json and tokenizer.json as transformers saves them",
         {{"tokenizer-mode", kOne, {"auto", "hf"}}, {"config-format", kOne, {"auto", "hf"}}});
  refuse("Tenon reads the form of a message's content from the template",
         {{"chat-template-content-format", kOne, {"auto"}}});
  refuse(
      "an item goes where the template or a placeholder in the text puts it, and otherwise before the text",
      {{"interleave-mm-strings", kSwitch}});
  refuse("Tenon keeps each rank's weights on its own device", {{"cpu-offload-gb", kOne, {"0"}}});
  refuse("every user of a machine can read a command line; set HF_TOKEN instead", {{"hf-token"}});
}

Flags make_table() {
  Flags table;
  const auto add = [&](std::string_view group, Flags flags) {
    for (Flag& flag : flags) table.emplace_back(std::move(flag)).group = group;
  };
  add("Model", model_flags());
  add("Requests", request_flags());
  add("Server", server_flags());
  add("Memory", memory_flags());
  add("Batching", batching_flags());
  add("Devices", device_flags());
  add("Images and sound", media_flags());
  add_flags_with_nothing_to_do(table);
  add_refused_flags(table);
  return table;
}

}  // namespace

const std::vector<Flag>& serve_flags() {
  static const Flags table = make_table();
  return table;
}

}  // namespace tenon
