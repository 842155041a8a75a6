#pragma once

#include <chrono>
#include <latch>
#include "base/error.h"
#include "base/random.h"
#include "engine/engine.h"

namespace tenon::bench {

using Clock = std::chrono::steady_clock;

struct Work {
  int prompt = 0;
  int generate = 0;
  int streams = 0;
  std::vector<std::shared_ptr<const Adapter>> adapters;  // which the streams take in turn
};

struct Rates {
  double prefill = 0;
  double decode = 0;
};

inline double per_second(int count, Clock::duration time) {
  return count == 0 ? 0 : count / std::chrono::duration<double>(time).count();
}

// Decoding is timed from the step in which the last stream starts, so every stream is in every timed step.
inline Rates measure(Engine& engine, const Work& work, uint64_t seed) {
  int started = 0;
  uint64_t last_step = 0;
  Clock::time_point prefilled;
  Clock::time_point decoded;
  std::latch finished(work.streams);

  std::vector<Request> requests(work.streams);
  uint64_t sampled = 0;
  for (size_t stream = 0; Request& request : requests) {
    if (!work.adapters.empty()) request.adapter = work.adapters[stream++ % work.adapters.size()];
    for (int i = 0; i < work.prompt; ++i) {
      request.prompt.push_back(static_cast<TokenId>(random_at(seed, sampled++) % engine.limits().vocab_size));
    }
    request.params = {.temperature = 0, .max_tokens = work.generate == 0 ? 1 : engine.limits().max_model_len};
    request.sink = [&, first = true](const RequestUpdate& update) mutable {
      const uint64_t step = engine.stats().steps;
      if (std::exchange(first, false) && ++started == work.streams) {
        prefilled = Clock::now();
        last_step = step + work.generate;
      }
      const bool done = work.generate == 0 || (started == work.streams && step >= last_step);
      TENON_ASSERT(done || !update.finish);
      if (!done) return Flow::kContinue;
      decoded = Clock::now();
      finished.count_down();
      return Flow::kStop;
    };
  }
  const auto start = Clock::now();
  engine.submit(std::move(requests));
  finished.wait();
  return {per_second(work.streams * work.prompt, prefilled - start),
          per_second(work.streams * work.generate, decoded - prefilled)};
}

}  // namespace tenon::bench
