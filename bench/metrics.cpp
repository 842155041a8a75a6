// What metrics cost the engine's thread. Usage: tenon_metrics FOLDER, of which only config.json is read.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "frontend/telemetry/generation_meter.h"

namespace {

// The least of several rounds, since other programs can only add to it.
double nanoseconds_each(const auto& work) {
  constexpr int kRounds = 20;
  constexpr int kCalls = 200;
  std::chrono::duration<double, std::nano> least = std::chrono::hours(1);
  for (int round = 0; round < kRounds; ++round) {
    const auto began = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) work();
    least = std::min<decltype(least)>(least, std::chrono::steady_clock::now() - began);
  }
  return least.count() / kCalls;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace tenon;
  if (argc != 2) {
    fmt::print(stderr, "Usage: tenon_metrics FOLDER\n");
    return 2;
  }
  const Frontend frontend(argv[1], argv[1], {.load_format = LoadFormat::kDummy},
                          {.skip_tokenizer_init = true});
  const GenerationRequest request{.prompts = {{.ids = {0}}}};
  const auto now = GenerationMeter::Clock::now();
  GenerationMeter meter(frontend, request, now);

  const auto token = [&] { meter.note(0, {.tokens = 1, .started = now}); };
  const auto step = [&] { frontend.metrics().count_step(1); };
  const auto whole = [&] {
    GenerationMeter(frontend, request, now).note(0, {1, 0, now, FinishReason::kLength});
  };
  fmt::print("a token {:.0f} ns, a step {:.0f} ns, a sequence {:.0f} ns\n", nanoseconds_each(token),
             nanoseconds_each(step), nanoseconds_each(whole));
  fmt::print("a scrape, on its own thread, {:.0f} ns\n",
             nanoseconds_each([&] { frontend.metrics().text(); }));
}
