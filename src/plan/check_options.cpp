#include "plan/check_options.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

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
  if (!is_plausible(options.host_pool_bytes)) {
    throw UsageError("--host-pool-bytes must be above 0 and at most {}", format_bytes(kMaxBytes));
  }
}

}  // namespace

void check_options(const EngineOptions& options, const Model& model) {
  check_range("--tensor-parallel-size", options.tensor_parallel_size, 1, kMaxRanks);
  check_range("--pipeline-parallel-size", options.pipeline_parallel_size, 1, kMaxRanks);
  const int ranks = options.tensor_parallel_size * options.pipeline_parallel_size;
  check_range("--tensor-parallel-size times --pipeline-parallel-size", ranks, 1, kMaxRanks);
  check_devices(options, ranks);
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
