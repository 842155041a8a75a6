#pragma once

#include <span>
#include <string>

namespace tenon::cli {

struct BatchOptions {
  std::string input_file;
  std::string output_file;
  int max_inflight = 0;  // 0: enough to keep the engine full
  bool resume = false;
};

// Answers each request of a file in OpenAI's batch format. `flags` are those of `tenon serve`. Throws Error
// if no request succeeds, and Interrupted after SIGINT or SIGTERM.
void run_batch(const BatchOptions& options, std::span<const std::string> flags);

}  // namespace tenon::cli
