#pragma once

#include <span>
#include <string>
#include "cli/bench/datasets.h"

namespace tenon::cli {

// Named after the flags.
struct EngineBenchOptions {
  DatasetOptions dataset;  // for latency, `num_prompts` is the size of a batch
  int n = 1;
  int num_iters_warmup = 10;
  int num_iters = 30;
  std::string output_json;
};

// Both load the model that `flags`, those of `tenon serve`, describe, and measure it with no network between.
// They throw Error if any request fails.
void bench_throughput(EngineBenchOptions options, std::span<const std::string> flags);
void bench_latency(EngineBenchOptions options, std::span<const std::string> flags);

}  // namespace tenon::cli
