#include "plan/check_options.h"

#include <algorithm>

#include "backend/adapter_rules.h"
#include "base/bytes.h"
#include "base/error.h"
#include "plan/media_rules.h"
#include "plan/speculation.h"

namespace tenon {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxCount = 1 << 24;
constexpr uint64_t kMaxBytes = uint64_t{1} << 50;

void check_range(std::string_view flag, std::optional<int> value, int least, int most) {
  if (value && (*value < least || *value > most)) {
    throw UsageError("{} is {}, and must be from {} to {}", flag, *value, least, most);
  }
}

void check_devices(const EngineOptions& options, int ranks) {
  const auto sizes = static_cast<int>(options.device_memory.size());
  if (sizes == 0 && options.device != Device::kCpu) {
    throw UsageError("planning for a GPU needs its size: give --gpu or --device-memory");
  }
  if (sizes > 1 && sizes != ranks) {
    throw UsageError("--device-memory has {} sizes for {} rank{}; give one for all, or one for each", sizes,
                     ranks, ranks == 1 ? "" : "s");
  }
  const auto is_plausible = [](uint64_t bytes) { return bytes > 0 && bytes <= kMaxBytes; };
  if (!std::ranges::all_of(options.device_memory, is_plausible)) {
    throw UsageError("--device-memory must be above 0 and at most {}", format_bytes(kMaxBytes));
  }
  const int decoders = options.decoder_ranks();
  if (!options.gpus.empty() && std::ssize(options.gpus) != decoders) {
    throw UsageError(
        "--devices names {} for {} rank{}; name one for each, the same card again if they are to share it",
        options.gpus.size(), decoders, decoders == 1 ? "" : "s");
  }
  if (!is_plausible(options.host_pool_bytes)) {
    throw UsageError("--host-pool-bytes must be above 0 and at most {}", format_bytes(kMaxBytes));
  }
}

void check_encoder_devices(const EngineOptions& options, int decoders) {
  const std::vector<DeviceId>& devices = options.mm_encoder_devices;
  check_range("the number of --mm-encoder-devices", static_cast<int>(devices.size()), 0, kMaxRanks);
  if (!devices.empty() && options.data_parallel_size > 1) {
    throw UsageError(
        "--mm-encoder-devices does not go with --data-parallel-size, under which each replica encodes on its "
        "own ranks; leave one out");
  }
  for (const DeviceId& device : devices) {
    if (device.kind != devices.front().kind) {
      throw UsageError(
          "--mm-encoder-devices must all be of one kind, since kinds of device round differently");
    }
    if (device.kind == Device::kCpu) continue;
    if (options.device == Device::kCpu) {
      throw UsageError(
          "--mm-encoder-devices names a GPU, and the decoder is on the CPU; give --gpu or --device");
    }
    // With --devices the user deals the cards out, and may have them shared. In a job each host has its own.
    if (options.gpus.empty() && options.hosts.size() < 2 &&
        (device.index < decoders || std::ranges::count(devices, device) > 1)) {
      throw UsageError(
          "--mm-encoder-devices names GPU {}, which is taken; the decoder has the first {}, so name GPUs "
          "from {} "
          "on, each once, or leave the flag out to share the decoder's",
          device.index, decoders, decoders);
    }
  }
}

void check_media(const EngineOptions& options, const Model& model) {
  constexpr int kMaxPieces = 1 << 12;
  for (const auto& [modality, limit] : options.limit_mm_per_prompt) {
    check_range("--limit-mm-per-prompt " + modality, limit, 0, kMaxPieces);
  }
  check_range("--mm-encoder-cache-pieces", options.mm_encoder_cache_pieces, 1, kMaxPieces);
  if (options.media_pool_bytes == 0 || options.media_pool_bytes > kMaxBytes) {
    throw UsageError("--media-pool-bytes must be above 0 and at most {}", format_bytes(kMaxBytes));
  }
  if (arrangement_of(model, options).has_encoder) return;
  if (model.task == Task::kTranscribe) {
    throw UsageError("--limit-mm-per-prompt allows no audio, and Whisper does nothing without it");
  }
  if (!options.mm_encoder_devices.empty()) {
    throw UsageError(
        "--mm-encoder-devices is given, and {}; leave it out",
        model.encoder ? "--limit-mm-per-prompt turns the encoder off" : "this model has no encoder");
  }
}

void check_lora(const LoraOptions& lora) {
  constexpr int kMaxAdapters = 1 << 16;
  static_assert(LoraOptions::kMostRank == kMostAdapterRank);
  if (!lora.enabled) return;
  check_range("--max-loras", lora.max_loras, 1, kMaxAdapters);
  check_range("--max-lora-rank", lora.max_lora_rank, 1, LoraOptions::kMostRank);
  check_range("--max-cpu-loras", lora.max_cpu_loras, 1, kMaxAdapters);
}

void check_quantization(std::string_view flag, Quantization asked, Quantization stored) {
  if (asked == Quantization::kOff || asked == stored) return;
  if (stored != Quantization::kOff) {
    throw UsageError("{} is {}, and the checkpoint is already quantized as {}; leave the flag out", flag,
                     name_of(asked), name_of(stored));
  }
  if (asked > Quantization::kFp8) {
    throw UsageError(
        "{} is {}, and config.json has no quantization_config; serve a checkpoint in that "
        "format, or have this one quantized as it loads, with int8, int4 or fp8",
        flag, name_of(asked));
  }
}

}  // namespace

void check_options(const EngineOptions& options, const Model& model, const std::optional<Model>& draft) {
  check_quantization("--quantization", options.quantization, model.quantization);
  if (model.pooling && options.speculation.method != SpeculationOptions::Method::kOff)
    throw UsageError(
        "--speculative-config is given, and this model pools, so there is nothing to draft; leave it out");
  check_speculation(options, model, draft);
  check_lora(options.lora);
  if (draft) {
    check_quantization("--speculative-config.quantization", options.speculation.quantization,
                       draft->quantization);
  }
  check_range("--tensor-parallel-size", options.tensor_parallel_size, 1, kMaxRanks);
  check_range("--pipeline-parallel-size", options.pipeline_parallel_size, 1, kMaxRanks);
  check_range("--tensor-parallel-size times --pipeline-parallel-size", options.replica_ranks(), 1, kMaxRanks);
  check_range("--data-parallel-size", options.data_parallel_size, 1, kMaxRanks / options.replica_ranks());
  const int ranks = options.decoder_ranks();
  check_media(options, model);
  check_encoder_devices(options, ranks);
  const auto has_a_size = [&](DeviceId device) {
    return device.kind != Device::kCpu || options.device == Device::kCpu;
  };
  check_devices(options,
                ranks + static_cast<int>(std::ranges::count_if(options.mm_encoder_devices, has_a_size)));
  check_range("--threads", options.threads, 1, kMaxThreads);
  check_range("--max-num-seqs", options.max_num_seqs, 1, kMaxCount);
  check_range("--max-num-batched-tokens", options.max_num_batched_tokens, 1, kMaxCount);
  check_range("--num-gpu-blocks-override", options.num_gpu_blocks_override, 1, kMaxCount);
  check_range("--max-logprobs", options.max_logprobs, -1, kMaxCount);
  check_range("--block-size", options.block_size, kPanel, 4096);
  if (options.block_size % kPanel != 0) {
    throw UsageError("--block-size is {}, and must be a multiple of {}", options.block_size, kPanel);
  }
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    throw UsageError("--gpu-memory-utilization is {}, and must be above 0 and at most 1",
                     options.gpu_memory_utilization);
  }
  if (!(options.stall_timeout_seconds > 0 && options.stall_timeout_seconds <= kMaxCount)) {
    throw UsageError("--stall-timeout is {}, and must be above 0 and at most {}",
                     options.stall_timeout_seconds, kMaxCount);
  }
  if (options.max_model_len > model.max_length) {
    throw UsageError(
        "--max-model-len is {}, and this model has only {} positions; lower it, or stretch the "
        "model with --rope-scaling or --hf-overrides",
        *options.max_model_len, model.max_length);
  }
  if (options.max_model_len != EngineOptions::kLongestThatFits) {
    check_range("--max-model-len", options.max_model_len, 1, model.max_length);
  }
}

}  // namespace tenon
