#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/engine.h"
#include "frontend/host_pool.h"
#include "frontend/telemetry/adapter_activity.h"

namespace tenon {

class Tracer;

// In seconds. A sequence that ended before its first output has no prefill or decode.
struct Latencies {
  double total = 0;  // from the request's arrival, as is `first_token`
  double queue = 0;
  std::optional<double> first_token;
  double prefill = 0;
  double decode = 0;
};

// What an engine has done, under vLLM's names. As there, each choice of each prompt counts as one request.
// Any thread may use it.
class Metrics {
 public:
  static constexpr const char* kContentType = "text/plain; version=0.0.4; charset=utf-8";

  struct Totals {
    uint64_t prompt_tokens = 0;
    uint64_t generation_tokens = 0;
    uint64_t cache_queries = 0;  // in tokens
    uint64_t cache_hits = 0;
    EngineStats engine;

    double cache_usage() const {
      return engine.blocks_total > 0 ? static_cast<double>(engine.blocks_used) / engine.blocks_total : 0;
    }
  };

  // Only text() and totals() use `engine`, `pool` and `tracer`, which may be null.
  Metrics(std::string model_name, const EngineOptions& options, const Engine& engine, const HostPool& pool,
          const Tracer* tracer);
  ~Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;

  // In Prometheus's text format.
  std::string text() const;
  Totals totals() const;

  AdapterActivity& adapters();

  void count_step(int tokens);
  void count_first_output(int prompt_tokens, int cached_tokens, int tokens, double seconds_since_arrival);
  void count_later_output(int tokens, double seconds_since_last);
  void count_sequence(FinishReason reason, int prompt_tokens, int tokens, int max_tokens,
                      const Latencies& latencies);
  // After the last choice of a prompt.
  void count_prompt(int choices, int longest_output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "stop", "length", "abort" or "error".
const char* finish_label(FinishReason reason);

}  // namespace tenon
