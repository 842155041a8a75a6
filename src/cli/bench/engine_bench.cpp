#include "cli/bench/engine_bench.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include "cli/api_replies.h"
#include "cli/bench/result_file.h"
#include "cli/bench/statistics.h"
#include "cli/local_model.h"
#include "cli/terminal.h"
#include "frontend/frontend.h"
#include "hub/progress.h"

namespace tenon::cli {
namespace {

constexpr auto kItems = hub::Progress::Unit::kItems;

struct Measurement {
  double seconds = 0;
  TokenCounts tokens;
};

std::string body_for(const Sample& sample, int n, bool pools) {
  if (pools) return Json{{"input", sample.prompt_as_json()}, {"encoding_format", "base64"}}.dump();
  return Json{{"prompt", sample.prompt_as_json()},
              {"max_tokens", sample.output_len},
              {"n", n},
              {"ignore_eos", true},
              {"temperature", 1},
              {"top_p", 1},
              {"top_k", 0},
              {"min_p", 0},
              {"repetition_penalty", 1}}
      .dump();
}

// `name` is that of its progress bar, if it is to have one.
Measurement measure(const LocalModel& model, const std::vector<Sample>& samples, int n,
                    const std::string& name = "") {
  const bool pools = model.frontend.task() == Task::kPool;
  const size_t longest = model.frontend.engine().limits().max_model_len;
  std::vector<std::string> bodies;
  for (const Sample& sample : samples) {
    if (const size_t length = sample.prompt_len + (pools ? 0 : sample.output_len); length > longest) {
      throw UsageError(
          "a request takes {} tokens, and --max-model-len is {}; lower --input-len or --output-len", length,
          longest);
    }
    bodies.push_back(body_for(sample, n, pools));
  }
  Measurement measured;
  size_t posted = 0;
  size_t done = 0;
  hub::Progress progress(name, samples.size(), !name.empty(), kItems);
  progress.update(0);
  const auto count = [&](const LocalClient::Reply& reply) {
    if (reply.response.status != 200)
      throw Error("a request failed: {}", error_message(json_or_null(reply.response.body)));
    measured.tokens.prompt += reply.tokens.prompt;
    measured.tokens.completion += reply.tokens.completion;
    progress.update(++done);
  };
  const auto post_next = [&] {
    if (posted == bodies.size()) return false;
    model.client.post(pools ? "/pooling" : "/v1/completions", std::move(bodies[posted++]), count);
    return true;
  };
  const auto start = std::chrono::steady_clock::now();
  model.run(0, post_next, [] {});
  measured.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return measured;
}

void with_checked_options(EngineBenchOptions& options, std::span<const std::string> flags,
                          const std::function<void(const LocalModel&)>& use) {
  const auto prepare = [&](const ServeSettings& settings) {
    options.dataset.check();
    options.dataset.seed = settings.serve.engine.seed.value_or(0);
    check_result_path(options.output_json);
  };
  with_local_model(flags, prepare, use);
}

Vocabulary vocabulary_of(const Frontend& frontend) {
  const bool chats = frontend.has_chat_template() && frontend.task() == Task::kGenerate;
  return {frontend.tokenizer(), frontend.engine().limits().vocab_size,
          chats ? &frontend.chat_template_for("") : nullptr};
}

}  // namespace

void bench_throughput(EngineBenchOptions options, std::span<const std::string> flags) {
  with_checked_options(options, flags, [&](const LocalModel& model) {
    const Workload workload = draw_workload(options.dataset, vocabulary_of(model.frontend));
    measure(model, workload.warmups, options.n, "Warm-up");
    const auto [seconds, tokens] = measure(model, workload.measured, options.n, "Requests");
    const auto rate = [time = seconds](size_t count) { return static_cast<double>(count) / time; };
    const size_t requests = workload.measured.size();
    const size_t total = tokens.prompt + tokens.completion;
    print(
        fmt::format("Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n"
                    "Total num prompt tokens:  {}\nTotal num output tokens:  {}\n",
                    rate(requests), rate(total), rate(tokens.completion), tokens.prompt, tokens.completion));
    if (options.output_json.empty()) return;
    save_result(options.output_json, {{"model_id", model.settings.serve.model},
                                      {"elapsed_time", seconds},
                                      {"num_requests", requests},
                                      {"total_num_tokens", total},
                                      {"requests_per_second", rate(requests)},
                                      {"tokens_per_second", rate(total)}});
  });
}

void bench_latency(EngineBenchOptions options, std::span<const std::string> flags) {
  // Every round has the same prompts.
  std::vector<std::string> uncached{"--no-enable-prefix-caching"};
  uncached.insert(uncached.end(), flags.begin(), flags.end());
  with_checked_options(options, uncached, [&](const LocalModel& model) {
    const Workload workload =
        draw_workload(options.dataset, {.size = model.frontend.engine().limits().vocab_size});
    const auto repeat = [&](const char* name, int rounds) {
      hub::Progress progress(name, rounds, true, kItems);
      std::vector<double> times;
      for (progress.update(0); std::ssize(times) < rounds; progress.update(times.size())) {
        times.push_back(measure(model, workload.measured, options.n).seconds);
      }
      return times;
    };
    repeat("Warm-up", options.num_iters_warmup);
    const std::vector<double> latencies = repeat("Rounds", options.num_iters);
    const Statistics figures(latencies);
    Json result{
        {"model_id", model.settings.serve.model}, {"avg_latency", figures.mean()}, {"latencies", latencies}};
    print(fmt::format("Avg latency: {} seconds\n", figures.mean()));
    for (const int percent : {10, 25, 50, 75, 90, 99}) {
      print(fmt::format("{}% percentile latency: {} seconds\n", percent, figures.percentile(percent)));
      result["percentiles"][std::to_string(percent)] = figures.percentile(percent);
    }
    if (!options.output_json.empty()) save_result(options.output_json, result);
  });
}

}  // namespace tenon::cli
