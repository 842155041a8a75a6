#include <array>

#include "base/bytes.h"
#include "flags/flags.h"
#include "flags/foreign.h"
#include "flags/gpus.h"
#include "flags/media_limits.h"
#include "flags/pooling_table.h"
#include "flags/serving_table.h"
#include "flags/speculation.h"
#include "flags/value.h"
#include "plan/check_options.h"

// Flags are applied in the order of this table. Ranges that depend on the model are the engine's to check.
namespace tenon {
namespace {

using enum Flag::Arity;
using Flags = std::vector<Flag>;
using S = ServeSettings&;
using V = const FlagValue&;

std::optional<int> optional_integer(V v) { return v.is_none() ? std::nullopt : std::optional(v.integer()); }
std::optional<int> optional_count(V v) { return v.is_none() ? std::nullopt : std::optional(v.count()); }
std::optional<uint64_t> optional_bytes(V v) { return v.is_none() ? std::nullopt : std::optional(v.bytes()); }

std::vector<uint64_t> capacities(V v) {
  std::vector<uint64_t> sizes;
  v.for_each_item([&](V item) {
    // "24" or "24576" is a size whose unit was forgotten.
    if (item.bytes() < kMiB) item.reject("sizes of at least 1MiB, such as 24GiB");
    sizes.push_back(item.bytes());
  });
  return sizes;
}

std::optional<DType> cache_dtype(V v) {
  if (v.text() == "fp8" || v.text() == "fp8_e4m3") return DType::kFp8;
  if (v.text() == "int8") return DType::kInt8;
  const std::optional<DType> type = parse_dtype(v.text());
  if (!type && v.text() != "auto") v.reject("auto, bfloat16, float16, float32, fp8 (fp8_e4m3) or int8");
  return type;
}

// clang-format off
Flags model_flags() {
  return {
      {"model", kOne, "MODEL", "", "A folder or a Hugging Face name; usually given as the first argument",
       [](S s, V v) { s.serve.model = v.nonempty_text(); }},
      {"config", kOne, "FILE", "", "A YAML file of flags; those on the command line override it"},
      {"revision", kOne, "REVISION", "main", "The branch, tag or commit to download",
       [](S s, V v) { if (!v.is_none()) s.hub.revision = v.nonempty_text(); }},
      {"download-dir", kOne, "FOLDER", "", "A cache folder to use in place of Hugging Face's",
       [](S s, V v) { s.hub.download_dir = v.optional_text(); }},
      {.name = "hf-token", .placeholder = "TOKEN",
       .help = "For private and gated models. Other users of the machine can read a command line, so prefer `HF_TOKEN`",
       .apply = [](S s, V v) { s.hub.token = v.text() == "true" || v.text() == "True" ? "" : v.optional_text(); },
       .secret = true},
      {"ignore-patterns", kMany, "PATTERN...", "",
       "Files of weights that must not be downloaded; Tenon takes only those that it needs in any case",
       [](S s, V v) { s.hub.ignore_patterns = v.nonempty_texts(); }},
      {"tokenizer", kOne, "MODEL", "", "Take the tokenizer and chat template from another folder or name",
       [](S s, V v) { s.tokenizer = v.optional_text(); }},
      {"tokenizer-revision", kOne, "REVISION", "",
       "The tokenizer's branch, tag or commit; by default the model's, or `main` with `--tokenizer`",
       [](S s, V v) { s.tokenizer_revision = v.optional_text(); }},
      {"skip-tokenizer-init", kSwitch, "", "false", "Load no tokenizer: prompts and replies are token ids",
       [](S s, V v) { s.serve.frontend.skip_tokenizer_init = v.boolean(); }},
      {"load-format", kOne, "FORMAT", "auto",
       "`auto` and `safetensors` read the weights; `dummy` makes random ones, and downloads none",
       [](S s, V v) {
         const bool dummy = v.choice({"dummy", "auto", "safetensors", "hf"}) == 0;
         s.serve.engine.load_format = dummy ? LoadFormat::kDummy : LoadFormat::kSafetensors;
       }},
      {"dtype", kOne, "TYPE", "auto",
       "Of the weights, and on a GPU of activations too: `auto` (as saved, if the device has it), "
       "`bfloat16`, `float16` (`half`) or, on CPU, `float32` (`float`)",
       [](S s, V v) { s.serve.engine.dtype = v.dtype(); }},
      {"quantization", kOne, "METHOD", "",
       "`int8`, `int4` or `fp8` quantizes a checkpoint as it loads. One that is quantized already needs no "
       "flag, and may be named: `awq`, `gptq`, `compressed-tensors`, `fp8`, `mxfp4` or `modelopt`",
       [](S s, V v) { s.serve.engine.quantization = v.quantization(); }, "-q"},
      {"max-model-len", kOne, "TOKENS", "",
       "The longest prompt plus reply, by default the model's: `8k` is 8000, `8K` is 8192, and `auto` or "
       "`-1` "
       "the longest that fits",
       [](S s, V v) {
         const bool longest = v.text() == "auto" || v.text() == "-1";
         s.serve.engine.max_model_len = longest ? EngineOptions::kLongestThatFits : optional_count(v);
       }},
      {"hf-overrides", kOne, "JSON", "", "Values that take the place of those in `config.json`",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.hf_overrides = v.json_object(); }},
      {"rope-scaling", kOne, "JSON", "", "Sets `rope_scaling` among those values",
       [](S s, V v) { if (!v.is_none()) v.store_json_object(s.serve.engine.hf_overrides, "rope_scaling"); }},
      {"rope-theta", kOne, "NUMBER", "", "Sets `rope_theta` among those values",
       [](S s, V v) {
         if (!v.is_none()) v.store_positive_number(s.serve.engine.hf_overrides, "rope_theta");
       }},
  };
}

Flags request_flags() {
  return {
      {"served-model-name", kMany, "NAME...", "",
       "The names that requests may use, by default `MODEL`; replies use the first",
       [](S s, V v) { s.serve.frontend.served_model_names = v.nonempty_texts(); }},
      {"chat-template", kOne, "TEMPLATE", "", "A Jinja file, or its text, in place of the model's template",
       [](S s, V v) { if (!v.is_none()) s.serve.frontend.chat_template = v.template_text(); }},
      {"chat-template-content-format", kOne, "FORMAT", "auto",
       "How a template gets a message's content: as a `string`, as a list of parts (`openai`), or as its source suggests",
       [](S s, V v) {
         const size_t format = v.choice({"auto", "string", "openai"});
         s.serve.frontend.content_as_parts = format == 0 ? std::nullopt : std::optional(format == 2);
       }},
      {"default-chat-template-kwargs", kOne, "JSON", "",
       "Variables for the chat template, such as `enable_thinking`; a request's own overrule them",
       [](S s, V v) { s.serve.frontend.default_chat_template_kwargs = v.json_object(); }},
      {"trust-request-special-tokens", kSwitch, "", "false",
       "Turn special tokens that users' and tools' messages spell out into those tokens, as vLLM does",
       [](S s, V v) { s.serve.frontend.trust_request_special_tokens = v.boolean(); }},
      {"response-role", kOne, "ROLE", "assistant", "The role of chat replies",
       [](S s, V v) { s.serve.frontend.response_role = v.nonempty_text(); }},
      {"generation-config", kOne, "SOURCE", "auto",
       "Sampling defaults: `auto` (the model's `generation_config.json`), `vllm` (none), or a folder with "
       "such a file",
       [](S s, V v) { s.serve.frontend.generation_config = v.nonempty_text(); }},
      {"override-generation-config", kOne, "JSON", "", "Values that take the place of those defaults",
       [](S s, V v) { s.serve.frontend.override_generation_config = v.json_object(); }},
      {"seed", kOne, "N", "",
       "Seeds the requests that bring no seed of their own, and `dummy` weights; without it a server takes a seed for "
       "requests from the system, and Python takes 0",
       [](S s, V v) {
         s.has_seed = !v.is_none();
         s.serve.engine.seed = s.has_seed ? v.unsigned_integer() : 0;
       }},
      {"logprobs-mode", kOne, "MODE", "raw_logprobs",
       "What is reported for a token: `raw_logprobs`, `raw_logits`, `processed_logprobs` or `processed_logits`",
       [](S s, V v) {
         const size_t mode = v.choice({"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"});
         s.serve.engine.logprobs_mode = {.processed = mode >= 2, .logits = mode % 2 == 1};
       }},
      {"enable-sleep-mode", kSwitch, "", "false",
       "Allow `sleep`, which returns the model's memory; the files of weights then stay open",
       [](S s, V v) { s.serve.engine.enable_sleep_mode = v.boolean(); }},
      {"max-logprobs", kOne, "N", "20",
       "The most log-probabilities a request may ask per token; `-1` for all",
       [](S s, V v) { s.serve.engine.max_logprobs = v.integer(); }},
      {"enable-prompt-tokens-details", kSwitch, "", "false", "Report cached prompt tokens in `usage`",
       [](S s, V v) { s.serve.frontend.enable_prompt_tokens_details = v.boolean(); }},
      {"enable-force-include-usage", kSwitch, "", "false", "Put `usage` in every chunk of every stream",
       [](S s, V v) { s.serve.frontend.enable_force_include_usage = v.boolean(); }},
      {"return-tokens-as-token-ids", kSwitch, "", "false",
       "Write tokens in log-probabilities as `token_id:N`",
       [](S s, V v) { s.serve.frontend.return_tokens_as_token_ids = v.boolean(); }},
  };
}

Flags memory_flags() {
  return {
      {"kv-cache-memory-bytes", kOne, "SIZE", "",
       "The KV cache of each rank, such as `2GiB`. By default it is planned, or on CPU "
       "`VLLM_CPU_KVCACHE_SPACE` gives it in GiB",
       [](S s, V v) { s.serve.engine.kv_cache_memory_bytes = optional_bytes(v); }, "--kv-cache-memory"},
      {"num-gpu-blocks-override", kOne, "N", "", "The KV cache as a number of blocks, on any device",
       [](S s, V v) { s.serve.engine.num_gpu_blocks_override = optional_integer(v); }},
      {"gpu-memory-utilization", kOne, "SHARE", "0.9", "The share of a device's memory that Tenon may use",
       [](S s, V v) { s.serve.engine.gpu_memory_utilization = v.number(); }, "--device-memory-utilization"},
      {"block-size", kOne, "TOKENS", "16", "The tokens in a block of the KV cache",
       [](S s, V v) { s.serve.engine.block_size = v.integer(); }},
      {"kv-cache-dtype", kOne, "TYPE", "auto",
       "`auto` (as `--dtype`), `int8` or `fp8` (`fp8_e4m3`); on CPU also `bfloat16`, `float16` or `float32`",
       [](S s, V v) { s.serve.engine.kv_cache_dtype = cache_dtype(v); }},
      {"enable-prefix-caching", kSwitch, "", "true", "Compute a prefix that prompts share only once",
       [](S s, V v) { s.serve.engine.enable_prefix_caching = v.boolean(); }},
      {"host-pool-bytes", kOne, "SIZE", "256MiB", "What request bodies and pending results may hold at once",
       [](S s, V v) { s.serve.engine.host_pool_bytes = v.positive_bytes(); }},
  };
}

Flags batching_flags() {
  return {
      {"max-num-seqs", kOne, "N", "256", "The most sequences that run at once",
       [](S s, V v) { s.serve.engine.max_num_seqs = v.count(); }},
      {"max-num-batched-tokens", kOne, "TOKENS", "", "The most tokens in a step; planned by default",
       [](S s, V v) { s.serve.engine.max_num_batched_tokens = optional_count(v); }},
      {"enable-chunked-prefill", kSwitch, "", "true", "Spread a long prompt over several steps",
       [](S s, V v) { s.serve.engine.enable_chunked_prefill = v.boolean(); }},
      {"scheduling-policy", kOne, "POLICY", "fcfs",
       "`fcfs` (by arrival) or `priority` (a request's `priority`, lowest first)",
       [](S s, V v) {
         const bool fcfs = v.choice({"fcfs", "priority"}) == 0;
         s.serve.engine.scheduling_policy = fcfs ? SchedulingPolicy::kFcfs : SchedulingPolicy::kPriority;
       }},
      {"speculative-config", kOne, "JSON", "",
       "Draft tokens ahead and check them in one step, with the same output: "
       R"(`{"method": "ngram"}`, `{"method": "mtp"}`, `{"method": "eagle3", "model": "HEAD"}`, or )"
       R"(`{"model": "DRAFT", "num_speculative_tokens": 5}`. )"
       "On CPUs the default is `ngram`, and `{}` turns it off",
       [](S s, V v) {
         s.serve.engine.speculation_is_open = false;
         if (!v.is_none()) s.serve.engine.speculation = speculation_options(v);
       }, "-sc"},
      {"stall-timeout", kOne, "SECONDS", "120",
       "How long the engine may go without finishing an op before its requests and `/health` fail",
       [](S s, V v) {
         if (v.number() <= 0 || v.number() > kSecondsInDay) v.reject("seconds above 0, up to a day");
         s.serve.engine.stall_timeout_seconds = v.number();
       }},
  };
}

Flags device_flags() {
  return {
      {"device", kOne, "DEVICE", "auto",
       "`auto` (a GPU if one is visible, else the CPU), `cpu`, `cuda` or `rocm`",
       [](S s, V v) {
         constexpr std::array kDevices{Device::kCpu, Device::kCpu, Device::kCuda, Device::kRocm};
         s.serve.engine.device = kDevices.at(v.choice({"auto", "cpu", "cuda", "rocm"}));
         s.serve.engine.device_is_open = v.text() == "auto";
       }},
      {"devices", kOne, "DEVICE[,DEVICE...]", "",
       "The GPU of each of the decoder's ranks, stage by stage, as `cuda:N` or `rocm:N`. Ranks may share "
       "one. By default, rank N has GPU N",
       [](S s, V v) { if (!v.is_none()) name_gpus(s.serve.engine, v); }},
      {"device-memory", kOne, "SIZE[,SIZE...]", "",
       "The capacity of each rank's device, such as `21.98GiB`, or one for each rank, the encoder's last. "
       "`--gpu-memory-utilization` applies to it. By default it is the card's own, and on CPU ranks share "
       "this machine's memory",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.device_memory = capacities(v); }},
      {"device-bf16", kSwitch, "", "true",
       "Whether the GPUs have bfloat16, for planning; a card that is here and lacks it is noticed",
       [](S s, V v) { s.serve.engine.gpus_have_bf16 = v.boolean(); }},
      {"device-fp8", kSwitch, "", "true",
       "Whether products with FP8 weights use FP8 tensor cores, which rounds their inputs to FP8; a card that is "
       "here and lacks them is noticed",
       [](S s, V v) { s.serve.engine.gpus_have_fp8 = v.boolean(); }},
      {"device-nvlink", kSwitch, "", "false",
       "Whether NVLink joins the GPUs, for the plan's advice; known cards that are here are noticed",
       [](S s, V v) { s.serve.engine.gpus_have_nvlink = v.boolean(); }},
      {.name = "gpu", .placeholder = "NAME[,NAME...]",
       .help = "Stands for the `--device` and the `--device-*` flags of a common card, such as `t4`, `h100` or "
       "`mi300x`, also as nvidia-smi names it",
       .expand = expand_gpu},
      {"enforce-eager", kSwitch, "", "false",
       "On a GPU, launch each kernel by itself instead of replaying graphs; replies are the same",
       [](S s, V v) { s.serve.engine.enforce_eager = v.boolean(); }},
      {"kernel-tuning-seconds", kOne, "SECONDS", "1.5",
       "How long each GPU may check and time its kernels at start-up; with 0 the portable ones run, and replies "
       "are the same",
       [](S s, V v) {
         if (v.number() < 0 || v.number() > kSecondsInDay) v.reject("seconds from 0, up to a day");
         s.serve.engine.kernel_tuning_seconds = v.number();
       }},
      {"threads", kOne, "N", "", "Compute threads in each process; by default, as many as affinity and cgroups allow",
       [](S s, V v) { s.serve.engine.threads = optional_integer(v); }},
      {"tensor-parallel-size", kOne, "N", "1", "The ranks that each layer is split over",
       [](S s, V v) { s.serve.engine.tensor_parallel_size = v.integer(1, kMaxRanks); }, "-tp"},
      {"pipeline-parallel-size", kOne, "N", "1",
       "The stages that the layers are split into, each with its own ranks",
       [](S s, V v) { s.serve.engine.pipeline_parallel_size = v.integer(1, kMaxRanks); }, "-pp"},
      {"data-parallel-size", kOne, "N", "1",
       "Replicas of the model behind the one port, each with its own ranks, cache and `--max-num-seqs`",
       [](S s, V v) { s.serve.engine.data_parallel_size = v.integer(1, kMaxRanks); }, "-dp"},
      {"data-parallel-size-local", kOne, "N", "",
       "It must equal `--data-parallel-size`, since mpirun, srun or Ray puts replicas on other hosts",
       [](S s, V v) {
         if (!v.is_none() && v.integer(0) != s.serve.engine.data_parallel_size)
           v.reject("the same as --data-parallel-size; for replicas on other hosts, leave it out and use mpirun or Ray");
       }, "-dpl"},
      {"distributed-executor-backend", kOne, "BACKEND", "mp",
       "`ray` runs the job on nodes of a Ray cluster. With `mp` or `uni`, the ranks are in the processes that "
       "were started",
       [](S s, V v) { s.on_ray = !v.is_none() && v.choice({"mp", "uni", "ray"}) == 2; }},
      {"data-parallel-backend", kOne, "BACKEND", "mp", "`ray` is the same as `--distributed-executor-backend ray`",
       [](S s, V v) { s.on_ray |= v.choice({"mp", "ray"}) == 1; }, "-dpb"},
      {"distributed-timeout", kOne, "SECONDS", "60",
       "Across hosts, how soon the job ends once a process has died, hung or been cut off",
       [](S s, V v) {
         if (v.is_none()) return;
         if (v.number() < 1 || v.number() > kSecondsInDay) v.reject("seconds from 1, up to a day");
         s.serve.engine.distributed_timeout_seconds = v.number();
       }, "--distributed-timeout-seconds"},
      {"hosts", kOne, "HOST[,HOST...]", "",
       "For `tenon plan`: the host of each process of a job, each taken to be like this machine",
       [](S s, V v) {
         if (v.is_none()) return;
         v.for_each_item([&](V host) { s.serve.engine.hosts.push_back(host.nonempty_text()); });
       }},
  };
}

Flags media_flags() {
  return {
      {"limit-mm-per-prompt", kOne, "JSON", "",
       R"(The most items in a prompt, planned by default: `{"image": 2}`, `{"image": {"count": 2}}` or )"
       "`image=2,video=1`. With 0 for all that the model takes, no encoder is loaded",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.limit_mm_per_prompt = media_limits(v); }},
      {"language-model-only", kSwitch, "", "false", "Load no encoder, as with limits of 0",
       [](S s, V v) {
         if (v.boolean()) s.serve.engine.limit_mm_per_prompt = {{"image", 0}, {"video", 0}, {"audio", 0}};
       }},
      {"mm-processor-kwargs", kOne, "JSON", "",
       "Settings for the model's image, video or audio processor; a request's own are merged over them",
       [](S s, V v) { if (!v.is_none()) s.serve.frontend.mm_processor_kwargs = v.json_object(); }},
      {"media-io-kwargs", kOne, "JSON", "",
       R"(How a video's frames are sampled, such as `{"video": {"fps": 1, "num_frames": 32}}`; a request's own )"
       "are merged over them",
       [](S s, V v) { if (!v.is_none()) s.serve.frontend.media_io_kwargs = v.json_object(); }},
      {"mm-encoder-tp-mode", kOne, "MODE", "weights",
       "`weights` (each rank holds a part of the encoder) or `data` (each holds a copy, and takes its own "
       "items)",
       [](S s, V v) {
         const bool split = v.choice({"weights", "data"}) == 0;
         s.serve.engine.mm_encoder_tp_mode = split ? EncoderMode::kWeights : EncoderMode::kData;
       }},
      {"mm-encoder-devices", kOne, "DEVICE[,DEVICE...]", "",
       "Give the encoder ranks of its own, each on `cpu`, `cuda:N` or `rocm:N`; by default it shares the "
       "first stage's",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.mm_encoder_devices = device_list(v); }},
      {"mm-encoder-cache-pieces", kOne, "N", "",
       "How many images, crops or 30 s stretches of sound the encoder's cache holds; planned by default",
       [](S s, V v) { s.serve.engine.mm_encoder_cache_pieces = optional_integer(v); }},
      {"media-pool-bytes", kOne, "SIZE", "768MiB",
       "What images, videos and clips may hold at once while they are decoded",
       [](S s, V v) { s.serve.engine.media_pool_bytes = v.positive_bytes(); }},
      {"max-media-bytes", kOne, "SIZE", "64MiB",
       "The largest image, video or audio file; one inside a request is also bound by `--max-body-bytes`",
       [](S s, V v) { s.serve.frontend.max_media_bytes = v.positive_bytes(); }},
      {"allowed-local-media-path", kOne, "FOLDER", "",
       "Let requests name files under this folder with `file:` URLs",
       [](S s, V v) {
         if (!v.is_none() && !v.text().empty()) s.serve.frontend.allowed_local_media_path = v.folder();
       }},
      {"allowed-media-domains", kMany, "HOST...", "",
       "Fetch media only from these hosts, which may be private; by default, from any public one",
       [](S s, V v) { s.serve.frontend.allowed_media_domains = v.nonempty_texts(); }},
      {"media-fetch-timeout", kOne, "SECONDS", "30",
       "How long the fetch of one URL may take, redirects included",
       [](S s, V v) { s.serve.frontend.media_fetch_timeout_seconds = v.integer(1, kSecondsInDay); }},
  };
}
// clang-format on

Flags make_table() {
  Flags table;
  const auto add = [&](std::string_view group, Flags flags) {
    for (Flag& flag : flags) table.emplace_back(std::move(flag)).group = group;
  };
  add("Model", model_flags());
  add("Requests", request_flags());
  add("Tools and structured output", output_flags());
  add("LoRA adapters", lora_flags());
  add("Embeddings and reranking", pooling_flags());
  add("Server", server_flags());
  add("Access", access_flags());
  add("Memory", memory_flags());
  add("Batching", batching_flags());
  add("Devices", device_flags());
  add("Images and sound", media_flags());
  add("Logs and traces", log_flags());
  add("", foreign_flags());
  return table;
}

}  // namespace

const std::vector<Flag>& serve_flags() {
  static const Flags table = make_table();
  return table;
}

}  // namespace tenon
