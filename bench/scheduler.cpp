// The time that the scheduler and the runner take for a step, with no model behind them.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "backend/host/sizing.h"
#include "engine/runner.h"

namespace {

using namespace tenon;

constexpr int kVocabulary = 16;
constexpr int kPrompt = 128;
constexpr int kSteps = 128;
constexpr int kRounds = 15;
constexpr std::array kRunning{100, 300, 1000};
constexpr int kRequestsInATurn = 3000;

// Answers every step at once, with the same logits for every row.
class IdleRanks final : public Ranks {
 public:
  void start(const Step& step) override { rows_ = static_cast<int>(step.logit_rows.size()); }
  std::span<const Sampled> finish(const UseLogits& use) override {
    use({logits_.data(), 0, rows_, kVocabulary}, {0, rows_});
    return {};
  }
  void encode(std::span<const EncoderPass> /*passes*/) override {}
  std::vector<RankProgress> progress() const override { return {{}}; }
  SamplerRoom sampler_room() override { return {pool_, scratch_.data()}; }

 private:
  int rows_ = 0;
  ThreadPool pool_{1, Cores::kOwn};
  std::vector<float> logits_ = std::vector<float>(kVocabulary);
  std::vector<float> scratch_ = std::vector<float>(host::sampler_bytes(kVocabulary) / sizeof(float));
};

// The mean over steps in which all of the requests decode.
double microseconds_a_step(const Model& model, const Plan& plan, const EngineOptions& options) {
  Runner runner(model, plan, options, std::make_unique<IdleRanks>(), nullptr,
                *cpu::supported_kernels().front(),
                {.report = [](const EngineStats&) {}, .in_step = [](std::span<const RequestId>) {}});
  for (int id = 0; id < options.max_num_seqs; ++id) {
    runner.add(id, {.prompt = std::vector<TokenId>(kPrompt, 1),
                    .params = {.temperature = 0, .max_tokens = kSteps + 2},
                    .cache_salt = std::to_string(id),
                    .sink = [](const RequestUpdate&) { return Flow::kContinue; }});
  }
  runner.step();
  const auto began = std::chrono::steady_clock::now();
  for (int step = 0; step < kSteps; ++step) runner.step();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() / kSteps;
}

double mean_over_a_turn(const Model& model, int running) {
  const EngineOptions options{.max_model_len = 512,
                              .max_num_seqs = running,
                              .max_num_batched_tokens = running * kPrompt,
                              .threads = 1};
  const Plan plan = make_plan(model, options, this_host());
  const int runs = kRequestsInATurn / running;
  double total = 0;
  for (int run = 0; run < runs; ++run) total += microseconds_a_step(model, plan, options);
  return total / runs;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int main() {
  const Model model = read_model(Config::parse(fmt::format(
      R"({{"model_type": "llama", "hidden_size": 16, "vocab_size": {}, "intermediate_size": 16,
           "num_hidden_layers": 1, "num_attention_heads": 1}})",
      kVocabulary)));
  // The sizes take turns, and each turn does the same work, so that the machine's noise falls on all alike.
  std::map<int, std::vector<double>> times;
  for (int round = 0; round < kRounds; ++round) {
    for (const int running : kRunning) times[running].push_back(mean_over_a_turn(model, running));
  }
  fmt::print("{:>8} {:>12} {:>15}\n", "running", "us a step", "ns a request");
  for (const auto& [running, turns] : times) {
    fmt::print("{:>8} {:>12.1f} {:>15.0f}\n", running, median(turns), 1000 * median(turns) / running);
  }
  std::vector<double> growth(kRounds);
  std::ranges::transform(times[kRunning.back()], times[kRunning.front()], growth.begin(), std::divides());
  fmt::print("{:.2f} times the time ({:.2f} to {:.2f}) for {} times the requests\n", median(growth),
             std::ranges::min(growth), std::ranges::max(growth), kRunning.back() / kRunning.front());
}
