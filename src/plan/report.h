#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "backend/kernel_report.h"
#include "plan/options.h"

namespace tenon {

// A plan as people and scripts see it. A plan that does not fit is reported too, with the least cache that it
// would need.
struct PlanReport {
  struct Rank {
    std::string device;            // "cpu", "cuda:1", "rocm:0"
    std::string role = "decoder";  // or "encoder" or "both"; encoder ranks come last
    int stage = 0;
    int threads = 0;  // 0 on a GPU
    uint64_t budget_bytes = 0;
    uint64_t weights_bytes = 0;
    uint64_t kv_cache_bytes = 0;
    uint64_t activation_bytes = 0;
    uint64_t encoder_cache_bytes = 0;
    uint64_t reserve_bytes = 0;
    uint64_t total_bytes = 0;
    uint64_t live_activation_bytes = 0;  // the most of the arena that is in use at once
    uint64_t kv_bytes_per_token = 0;
    int process = 0;             // its index in `hosts`
    uint64_t draft_bytes = 0;    // all of a draft model that lies beside it; part of total_bytes
    uint64_t adapter_bytes = 0;  // all of its slots
    int replica = 0;
  };

  // Arguments to append to the command line. The result has been planned, and fits.
  struct Suggestion {
    std::vector<std::string> flags;
    std::string reason;  // a few words, such as "more ranks"
  };

  // For one token, between ranks.
  struct Traffic {
    uint64_t bytes = 0;          // received by all ranks together
    double pcie_seconds = 0;     // an estimate for GPUs on PCIe, during prefill; 0 on CPU
    double compute_seconds = 0;  // the same for that token's products
    double nvlink_seconds = 0;   // in place of PCIe's, if the GPUs have it

    double link_seconds() const { return nvlink_seconds > 0 ? nvlink_seconds : pcie_seconds; }
    std::string_view link() const { return nvlink_seconds > 0 ? "NVLink" : "PCIe"; }
  };

  // For one token, between hosts. The times are estimates for a token of a prompt.
  struct Network {
    uint64_t prompt_bytes = 0;     // received by all processes together
    uint64_t generated_bytes = 0;  // the same with the token's logits
    int exchanges = 0;             // how often the busiest process waits for another host in a step
    double seconds = 0;            // of the busiest host's link
    double compute_seconds = 0;    // of the busiest rank's products
  };

  // For a model whose encoder is loaded.
  struct Media {
    std::string modality;  // "image" or "audio"
    EncoderMode mode = EncoderMode::kWeights;
    int items_per_prompt = 0;
    int encoder_cache_pieces = 0;
    int cross_cache_pieces = 0;  // 0 without cross-attention; its bytes are part of kv_cache_bytes
    int pieces_per_pass = 1;     // on each replica
    // These two are 0 unless pieces have any size.
    int max_piece_tokens = 0;
    int encoder_cache_tokens = 0;
  };

  // For a model with recurrent layers.
  struct State {
    uint64_t bytes = 0;  // that a sequence takes of the KV cache, on all ranks together
    int sequences = 0;   // the most that the cache holds, if they are short
  };

  struct Speculation {
    std::string method;  // as --speculative-config names it
    int tokens = 0;
    // Of a draft model or a draft head.
    std::string architecture;
    Quantization quantization = Quantization::kOff;
    uint64_t weights_bytes = 0;
    uint64_t kv_cache_bytes = 0;
    uint64_t activation_bytes = 0;
  };

  struct Lora {
    int max_loras = 0;
    int max_lora_rank = 0;
    int max_cpu_loras = 0;
    uint64_t host_bytes = 0;  // its part of the plan's
  };

  // For a model that pools.
  struct Pooled {
    std::string method;  // as sentence-transformers names it
    bool classifies = false;
    int width = 0;  // of an embedding, or the number of classes
    bool has_cache = true;
  };

  bool fits = false;
  std::string problem;  // one sentence, if it does not fit
  std::string architecture;
  DType dtype = DType::kF32;
  DType kv_cache_dtype = DType::kF32;
  Quantization quantization = Quantization::kOff;
  int tensor_parallel_size = 1;
  int pipeline_parallel_size = 1;
  int data_parallel_size = 1;
  int max_model_len = 0;
  int max_num_batched_tokens = 0;
  int64_t short_cache_tokens = 0;  // of sequences that fit their windows
  int64_t kv_cache_tokens = 0;     // if it does not fit: how many the memory that is left would hold
  uint64_t host_bytes = 0;         // the allowance for everything outside the ranks
  std::vector<Rank> ranks;         // of every replica; the figures for caches and steps are those of one
  std::optional<Media> media;
  Traffic traffic;
  std::vector<std::string> notes;  // whole sentences, such as which rope regime applies
  // If it does not fit, the smallest changes that would; if it does, pipeline stages when traffic dominates.
  std::vector<Suggestion> suggestions;
  std::vector<std::string> hosts;  // of each process; empty if one process holds every rank
  std::optional<Network> network;  // if there are several hosts
  std::optional<Speculation> speculation;
  bool fp8_inputs = false;            // whether any product rounds its inputs to FP8
  std::vector<KernelReport> kernels;  // of this process's GPUs, once an engine has started on them
  std::optional<State> state;
  std::optional<Lora> lora;
  std::optional<Pooled> pooling;
};

// Needs only config.json in `folder`. Throws ModelError, or UsageError for flags that are wrong in
// themselves.
PlanReport report_plan(const std::filesystem::path& folder, const EngineOptions& options);

// For a plan that does not fit: the problem and the ways out, in one line.
std::string refusal_of(const PlanReport& report);

}  // namespace tenon
