#include "flags/foreign.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tenon {
namespace {

// Flags that share a reason, by how many values they take, with spaces between them. "name=a|b" is a refused
// flag that asks for nothing at the values a and b.
struct Family {
  std::string_view reason;
  std::string_view switches;
  std::string_view single;
  std::string_view lists;
};

// They steer machinery that Tenon does not have, or ask for what it always does. No reply depends on them.
constexpr auto kNothingToDo = std::to_array<Family>({
    {"An 8-bit cache always has a scale for each key and value", "calculate-kv-scales"},
    {"No code from a model's repository is ever run", "trust-remote-code", "code-revision"},
    {"There is no PyTorch to compile, capture or choose kernels for",
     "disable-cascade-attn enable-flashinfer-autotune monokernel use-fp64-gumbel "
     "cudagraph-metrics jit-monitor-verbose enable-cumem-allocator enable-layerwise-nvtx-tracing "
     "mm-device-do-normalize",
     "compilation-config optimization-level performance-mode max-cudagraph-capture-size "
     "max-seq-len-to-capture max-context-len-to-capture attention-backend attention-config kernel-config "
     "ir-op-priority linear-backend mm-encoder-attn-backend override-attention-dtype jit-monitor-mode "
     "model-impl mm-processor-device",
     "cuda-graph-sizes cudagraph-capture-sizes"},
    {"Ranks are threads of one process, and they never reduce",
     "disable-custom-all-reduce disable-frontend-multiprocessing worker-use-ray engine-use-ray "
     "ray-workers-use-nsight enable-shm-tensor-arena enable-batch-sharded-sampling aggregate-engine-logging",
     "api-server-count endpoint-plugin-stop-timeout "
     "cpu-distributed-timeout-seconds tokenizer-pool-size tokenizer-pool-type "
     "tokenizer-pool-extra-config renderer-num-workers mm-tensor-ipc mm-ipc-gpu-memory-gb"},
    {"They tune vLLM's scheduler and cache",
     "use-v2-block-manager async-scheduling disable-async-output-proc multi-step-stream-outputs "
     "disable-chunked-mm-input disable-hybrid-kv-cache-manager scheduler-reserve-full-isl "
     "long-prefill-token-threshold-adaptive enable-extensible-kv-cache",
     "swap-space preemption-mode num-scheduler-steps scheduler-delay-factor num-lookahead-slots "
     "async-scheduling-depth stream-interval watermark max-num-scheduled-tokens max-num-partial-prefills "
     "max-long-partial-prefills long-prefill-token-threshold pp-microbatch-min-tokens "
     "prefill-schedule-interval cache-aware-admission-window cache-aware-admission-threshold "
     "prefix-caching-hash-algo prefix-cache-retention-interval prefix-match-unit max-paddings"},
    {"Memory for images and sound is planned, with no profiling run and no cache of prepared inputs",
     "skip-mm-profiling disable-mm-preprocessor-cache",
     "mm-processor-cache-gb mm-processor-cache-type mm-shm-cache-max-object-size-mb mm-shm-cache-buffer-name "
     "mm-hasher-algorithm encoder-cache-size"},
    {"They tune vLLM's weight loader", "use-tqdm-on-load shuffle-safetensors-files release-weight-page-cache",
     "max-parallel-loading-workers safetensors-load-strategy safetensors-prefetch-num-threads "
     "safetensors-prefetch-block-size pt-load-map-location"},
    {"They tune kinds of layer that no model of Tenon's has",
     "enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint use-replayssm "
     "kv-sharing-fast-prefill swa-bounded-replay enable-ep-weight-filter enable-hc-sp "
     "enable-flash-late-interaction",
     "mamba-backend mamba-ssu-algorithm mamba-prefill-backend mamba-cache-philox-rounds mamba-cache-dtype "
     "mamba-ssm-cache-dtype mamba-cache-mode mamba-block-size replayssm-buffer-len moe-backend "
     "all2all-backend expert-placement-strategy sparse-indexer-topk-backend gdn-prefill-backend "
     "kda-prefill-backend kda-decode-backend engram-config"},
    {"Adapters are split over ranks and summed in one way, and may always cover the embeddings and the head",
     "fully-sharded-loras specialize-active-lora enable-lora-embedding-modules",
     "lora-split-k-reduction lora-extra-vocab-size"},
    {"Every rank holds a slice of every expert, so the load is already even",
     "enable-expert-parallel enable-eplb enable-prefill-hold enable-dbo",
     "eplb-config all2all-timeout-seconds prefill-hold-max-wait prefill-hold-ttft-weight ubatch-size"},
    {"They tune a feature whose own flag is refused",
     "allow-deprecated-quantization dcp-q-replicate disable-nccl-for-dp-synchronization "
     "sleep-mode-offload-cudagraph enable-nccl-comm-suspend enable-log-deltas cohere-is-reasoning-model "
     "mm-encoder-fp8-scale-save-every-wrap",
     "dcp-comm-backend dcp-kv-cache-interleave-size cp-kv-cache-interleave-size dp-sync-interval "
     "dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s dp-supervisor-probe-failure-threshold "
     "data-parallel-coordinator-startup-timeout-seconds dbo-decode-token-threshold "
     "dbo-prefill-token-threshold dbo-schedule sleep-mode-backend kv-offloading-backend offload-backend "
     "offload-num-in-group offload-prefetch-step max-num-inflight-kv-loads max-async-kv-loads-per-step "
     "kv-cache-metrics-sample video-pruning-method cohere-format mm-encoder-fp8-scale-save-margin",
     "sleep-preserve-parameter-names cpu-offload-params offload-params kv-cache-dtype-skip-layers"},
    {"Tenon always does so, or --reasoning-parser is enough",
     "enable-request-id-headers enable-server-load-tracking enable-offline-docs enable-reasoning "
     "guided-decoding-disable-fallback"},
    {"The log never holds prompts or Python's stacks, and no metric is hidden", "log-error-stack",
     "max-log-len show-hidden-metrics-for-version"},
});

// Ignoring one of these would serve something other than what was asked for.
constexpr auto kRefused = std::to_array<Family>({
    {"Tenon's only settings for quantization are --quantization and --kv-cache-dtype", "",
     "quantization-config quantization-param-path mm-encoder-attn-dtype "
     "mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-path"},
    {"Tenon's only settings for speculation are the keys of --speculative-config",
     "speculative-disable-mqa-scorer disable-logprobs-during-spec-decoding",
     "speculative-model num-speculative-tokens spec-method spec-model spec-tokens "
     "per-request-spec-decode-metrics speculative-model-quantization speculative-draft-tensor-parallel-size "
     "speculative-max-model-len speculative-disable-by-batch-size ngram-prompt-lookup-max "
     "ngram-prompt-lookup-min spec-decoding-acceptance-method typical-acceptance-sampler-posterior-threshold "
     "typical-acceptance-sampler-posterior-alpha"},
    {"Tenon has tensor and pipeline parallelism, and whole replicas behind one port",
     "enable-elastic-ep data-parallel-hybrid-lb "
     "data-parallel-external-lb data-parallel-multi-port-external-lb enable-fault-tolerance",
     "data-parallel-rank=0 data-parallel-start-rank=0 "
     "data-parallel-address data-parallel-rpc-port data-parallel-supervisor-port "
     "decode-context-parallel-size=1 prefill-context-parallel-size=1 elastic-ep-max-dp-size "
     "fault-tolerance-config"},
    {"Tenon leaves starting other hosts to mpirun, srun or Ray, and `tenon plan` takes --hosts", "headless",
     "nnodes=1 node-rank=0 master-addr=127.0.0.1|localhost "
     "master-port=29501 headless-client-handshake-address"},
    {"Tenon names GPUs with --devices; on CPUs, see --threads and taskset", "numa-bind", "device-ids",
     "numa-bind-nodes numa-bind-cpus"},
    {"Tenon keeps each rank's weights and KV cache on its own device, and sends them nowhere",
     "checkpoint-prepare-on-startup",
     "cpu-offload-gb=0|0.0 offload-group-size=0 kv-offloading-size=0|0.0 kv-transfer-config kv-events-config "
     "weight-transfer-config model-share-config"},
    {"Tenon applies a LoRA adapter whole, and only to a decoder's dense layers, embeddings and head",
     "enable-lora-bias enable-tower-connector-lora enable-mixed-moe-lora-format enable-moe-shared-loras "
     "enable-prompt-adapter",
     "max-expert-lora-rank max-lora-cls-labels default-mm-loras max-prompt-adapters=1 "
     "max-prompt-adapter-token=0 qlora-adapter-name-or-path",
     "lora-target-modules long-lora-scaling-factors prompt-adapters"},
    {"Tenon generates text one token after another", "", "diffusion-config"},
    {"Tenon keeps every token of a video", "", "video-pruning-rate=0|0.0"},
    {"Tenon runs the encoder itself, and neither takes nor sends embeddings; see --mm-encoder-devices",
     "enable-mm-embeds enable-prompt-embeds mm-encoder-only",
     "ec-transfer-config ec-events-config ec-manager-config mm-tensor-refs-config"},
    {"Tenon takes these from the model's own configuration; see --hf-overrides and --mm-processor-kwargs",
     "disable-sliding-window disable-image-processor",
     "hf-config-path image-input-type image-token-id image-input-shape image-feature-size image-processor "
     "image-processor-revision"},
    {"Tenon reads only config.json, tokenizer.json and safetensors, as transformers saves them", "",
     "tokenizer-mode=auto|hf config-format=auto|hf model-loader-extra-config"},
    {"Tenon puts an item where the template or a placeholder in the text says, and otherwise before the text",
     "interleave-mm-strings"},
    {"Tenon takes a template only from --chat-template, and has no other names for efforts or markers",
     "trust-request-chat-template", "reasoning-effort-map reasoning-config"},
    {"Tenon always takes a request's mm_processor_kwargs", "trust-request-mm-kwargs=true"},
    {"Tenon takes its rules for tools from each request, and runs no tool",
     "exclude-tools-when-tool-choice-none", "tool-strict-level tool-server"},
    {"Tenon's structured output has no such setting", "guided-decoding-disable-additional-properties"},
    {"Tenon loads no Python code and no other platform's plug-in", "",
     "tool-parser-plugin reasoning-parser-plugin io-processor-plugin middleware worker-cls=auto "
     "worker-extension-cls scheduler-cls model-class-overrides logits-processor-pattern additional-config "
     "override-neuron-config",
     "logits-processors"},
    {"Tenon samples only as a request says, and returns tokens and their log-probabilities",
     "enable-trace-replay return-sampling-mask enable-return-routed-experts",
     "watermark-config aux-output-config", "masked-token-ids"},
    {"Tenon's replies have no such addition", "enable-prompt-token-ids enable-per-request-metrics",
     "sse-keep-alive-interval=0 fingerprint-mode fingerprint-value"},
    {"Tenon has no such route; /openapi.json lists those that it has",
     "grpc tokens-only enable-scale-out enable-tokenizer-info-endpoint",
     "grpc-port anthropic-disabled-thinking-effort=auto"},
    {"Tenon's limits are --max-num-seqs, --max-queued-requests, --max-body-bytes and --host-pool-bytes", "",
     "max-num-active-seqs max-num-queued-reqs max-num-queued-tokens max-tokenize-tokens "
     "h11-max-incomplete-event-size h11-max-header-count"},
    {"Tenon reads its certificates once, and has no setting for ciphers", "enable-ssl-refresh",
     "ssl-ciphers"},
    {"Tenon's log never holds replies, and has only --log-level, --log-format and --disable-log-requests",
     "enable-log-outputs enable-logging-iteration-details",
     "logging-config log-config-file disable-access-log-for-endpoints"},
    {"Tenon has one set of metrics and spans, and no profiler", "kv-cache-metrics enable-mfu-metrics",
     "custom-histogram-buckets profiler-config", "collect-detailed-traces"},
    {"Tenon's watchdog is set by --stall-timeout", "", "watchdog-config"},
    {"Tenon warns of each VLLM_ variable that it ignores, and goes on", "fail-on-environ-validation"},
});

constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"-ac", "attention-config"},
    {"-asc", "api-server-count"},
    {"-cc", "compilation-config"},
    {"-dc", "diffusion-config"},
    {"-dcp", "decode-context-parallel-size"},
    {"-dpa", "data-parallel-address"},
    {"-dpe", "data-parallel-external-lb"},
    {"-dph", "data-parallel-hybrid-lb"},
    {"-dpm", "data-parallel-multi-port-external-lb"},
    {"-dpn", "data-parallel-rank"},
    {"-dpp", "data-parallel-rpc-port"},
    {"-dpr", "data-parallel-start-rank"},
    {"-ep", "enable-expert-parallel"},
    {"-n", "nnodes"},
    {"-O", "optimization-level"},
    {"-pcp", "prefill-context-parallel-size"},
    {"-r", "node-rank"},
});

// Removes and returns what `text` has before the first `separator`, or all of it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

Flag read_entry(std::string_view entry, Flag::Arity arity) {
  Flag flag{.name = take_until(entry, '='), .arity = arity};
  while (!entry.empty()) flag.harmless.push_back(take_until(entry, '|'));
  for (const auto& [alias, name] : kAliases) {
    if (name == flag.name) flag.alias = alias;
  }
  const auto has_ending = [&](std::string_view ending) { return flag.name.ends_with(ending); };
  constexpr std::array kObjectEndings{"-config", "-kwargs", "-map", "-overrides", "-priority", "-buckets"};
  if (arity == Flag::Arity::kOne && std::ranges::any_of(kObjectEndings, has_ending))
    flag.placeholder = "JSON";

  return flag;
}

void add(std::vector<Flag>& table, Flag::Support support, const Family& family) {
  using enum Flag::Arity;
  for (auto [entries, arity] : {std::pair(family.single, kOne), std::pair(family.lists, kMany),
                                std::pair(family.switches, kSwitch)}) {
    while (!entries.empty()) {
      Flag& flag = table.emplace_back(read_entry(take_until(entries, ' '), arity));
      flag.help = family.reason;
      flag.support = support;
    }
  }
}

}  // namespace

std::vector<Flag> foreign_flags() {
  std::vector<Flag> table;
  for (const Family& family : kNothingToDo) add(table, Flag::Support::kNothingToDo, family);
  for (const Family& family : kRefused) add(table, Flag::Support::kRefused, family);
  return table;
}

}  // namespace tenon
