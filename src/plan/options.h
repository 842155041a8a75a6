#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/weight_format.h"
#include "models/pooling.h"

namespace tenon {

enum class Device { kCpu, kCuda, kRocm };
enum class LoadFormat { kSafetensors, kDummy };
enum class SchedulingPolicy { kFcfs, kPriority };
// Whether the encoder's ranks each hold a part of every weight, or each a whole copy.
enum class EncoderMode { kWeights, kData };

struct DeviceId {
  Device kind = Device::kCpu;
  int index = 0;  // of a GPU

  bool operator==(const DeviceId&) const = default;
};

// --speculative-config.
struct SpeculationOptions {
  enum class Method { kOff, kNgram, kDraftModel, kMtp, kEagle3 };
  static constexpr int kMostTokens = 32;
  static constexpr int kUsualTokens = 5;

  Method method = Method::kOff;
  int tokens = 0;      // the most that are drafted for a sequence in a step
  int lookup_min = 2;  // the shortest and the longest n-gram that is looked up
  int lookup_max = 4;
  std::optional<int> disable_by_batch_size;  // nothing is drafted while this many sequences run

  std::string model;  // the draft, as the user named it
  std::string revision = "main";
  std::filesystem::path folder;  // where it was found
  Quantization quantization = Quantization::kOff;

  bool uses_head() const { return method == Method::kMtp || method == Method::kEagle3; }
  bool names_model() const { return method == Method::kDraftModel || method == Method::kEagle3; }

  static auto fields(auto& self) {
    auto& [method, tokens, shortest, longest, batch_size, model, revision, folder, quantization] = self;
    return std::tie(method, tokens, shortest, longest, batch_size, model, revision, folder, quantization);
  }
};

// --enable-lora, and the flags that go with it.
struct LoraOptions {
  static constexpr int kMostRank = 512;

  bool enabled = false;
  int max_loras = 1;  // the adapters that can be in use at once
  int max_lora_rank = 16;
  std::optional<int> max_cpu_loras;  // those whose weights the host keeps; as many as max_loras if empty

  int cached() const { return max_cpu_loras.value_or(max_loras); }
};

// What a reply reports as a token's log-probability.
struct LogprobsMode {
  bool processed = false;  // after penalties, bans, temperature and truncation
  bool logits = false;     // not normalised

  bool operator==(const LogprobsMode&) const = default;
};

// Everything that shapes an engine, named after the flags. An empty optional means that Tenon chooses.
struct EngineOptions {
  // Takes the place of a length: the longest that fits.
  static constexpr int kLongestThatFits = -1;

  std::optional<DType> dtype;
  std::optional<DType> kv_cache_dtype;
  Quantization quantization = Quantization::kOff;  // or as the checkpoint is
  LoadFormat load_format = LoadFormat::kSafetensors;
  // A JSON object merged over config.json. --rope-scaling and --rope-theta are folded into it.
  std::string hf_overrides;
  // For "text_config" and "audio_config": the folder of the model that config.json names for that part. Its
  // configuration replaces the embedded one, and it supplies the weights that the checkpoint lacks.
  std::map<std::string, std::filesystem::path> linked_models;
  std::optional<int> max_model_len;
  int max_logprobs = 20;  // -1: the whole vocabulary
  LogprobsMode logprobs_mode;
  std::optional<uint64_t> seed = 0;  // none: the system seeds the requests that bring no seed

  Device device = Device::kCpu;
  // For --device auto, until settle_devices() has looked at the machine.
  bool device_is_open = false;
  // The GPU of each of the decoders' ranks, replica by replica, which may share one. Empty: rank r has GPU r.
  std::vector<int> gpus;
  bool gpus_have_bf16 = true;
  bool gpus_have_fp8 = true;
  bool gpus_have_nvlink = false;
  bool enforce_eager = false;  // no graphs
  // How long each GPU may spend on checking and timing its kernels. With none, the portable ones run.
  double kernel_tuning_seconds = 1.5;
  // Each rank's capacity: one value for all, or one for each. Empty: the ranks share this machine's memory.
  std::vector<uint64_t> device_memory;
  // What request bodies and pending results may hold at once. It is part of the plan's host_bytes.
  uint64_t host_pool_bytes = uint64_t{256} << 20;
  uint64_t tls_bytes = 0;  // of the connections that are outside that pool
  double gpu_memory_utilization = 0.9;
  std::optional<uint64_t> kv_cache_memory_bytes;  // for each rank
  std::optional<int> num_gpu_blocks_override;
  int block_size = 16;
  bool enable_prefix_caching = true;

  int max_num_seqs = 256;
  std::optional<int> max_num_batched_tokens;
  bool enable_chunked_prefill = true;
  SchedulingPolicy scheduling_policy = SchedulingPolicy::kFcfs;
  SpeculationOptions speculation;
  // No flag has said whether to draft, so the planner turns n-grams on where they pay.
  bool speculation_is_open = false;
  LoraOptions lora;

  int tensor_parallel_size = 1;
  int pipeline_parallel_size = 1;
  int data_parallel_size = 1;  // replicas, each with all of those ranks
  std::optional<int> threads;  // shared among the ranks

  // For a job of several processes: the host of each, in order. Empty: one process holds every rank.
  std::vector<std::string> hosts;
  double distributed_timeout_seconds = 60;

  // Keeps the files of weights open, so that the model can be unloaded and loaded again.
  bool enable_sleep_mode = false;

  // How long the engine may go without finishing an op before it counts as stalled.
  double stall_timeout_seconds = 120;

  // By "image" or "audio". With 0 for the model's own, its encoder is not loaded.
  std::map<std::string, int, std::less<>> limit_mm_per_prompt;
  EncoderMode mm_encoder_tp_mode = EncoderMode::kWeights;
  std::vector<DeviceId> mm_encoder_devices;    // empty: the encoder shares the first stage's ranks
  std::optional<int> mm_encoder_cache_pieces;  // how many pieces' outputs are kept
  // The most pixels of an image or a frame, for an encoder that takes any size. Empty: its family's usual.
  std::optional<int> mm_max_pixels;
  // What images and clips may hold at once while they are decoded. It is part of the plan's host_bytes.
  uint64_t media_pool_bytes = uint64_t{768} << 20;

  PoolingOptions pooling;

  int replica_ranks() const { return tensor_parallel_size * pipeline_parallel_size; }
  // Of all the replicas.
  int decoder_ranks() const { return replica_ranks() * data_parallel_size; }
};

}  // namespace tenon
