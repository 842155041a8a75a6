#include "frontend/telemetry/metrics.h"

#include <fmt/core.h>
#include <prometheus/histogram.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <atomic>
#include <utility>

#include <ctime>
#include "base/version.h"
#include "frontend/telemetry/trace.h"

namespace tenon {
namespace {

using prometheus::Histogram;
using Bounds = Histogram::BucketBoundaries;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// All bounds are vLLM's, so that series from both can be added up.
Bounds first_token_bounds() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

Bounds token_gap_bounds() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

Bounds request_time_bounds() {
  return {0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10, 20 and so on.
Bounds count_bounds(int most) {
  Bounds bounds;
  for (int64_t decade = 1; decade <= most; decade *= 10) {
    for (const int64_t bound : {decade, 2 * decade, 5 * decade}) {
      if (bound <= most) bounds.push_back(static_cast<double>(bound));
    }
  }
  return bounds;
}

constexpr std::array kFinishLabels{"stop", "length", "abort", "error"};

size_t index_of(FinishReason reason) {
  return static_cast<size_t>(reason == FinishReason::kBadMedia ? FinishReason::kError : reason);
}

// Python writes a whole bound as le="5.0", and Prometheus 2 takes le="5" for another series.
std::string with_decimal_bounds(std::string text) {
  constexpr std::string_view kKey = ",le=\"";
  for (size_t at = text.find(kKey); at != std::string::npos; at = text.find(kKey, at)) {
    const size_t digits = at + kKey.size();
    at = text.find_first_not_of("0123456789", digits);
    if (at > digits && text[at] == '"') text.insert(at, ".0");
  }
  return text;
}

// One scrape. Samples of the same name must be added one after another.
class Exposition {
 public:
  explicit Exposition(const std::string& model_name) : shared_{{"engine", "0"}, {"model_name", model_name}} {}

  void gauge(const char* name, const char* help, auto value, const Labels& labels = {}) {
    add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  void counter(const char* name, const char* help, uint64_t value, const Labels& labels = {}) {
    add(name, help, prometheus::MetricType::Counter, labels).counter.value = static_cast<double>(value);
  }

  void histogram(const char* name, const char* help, const Histogram& values) {
    add(name, help, prometheus::MetricType::Histogram, {}).histogram = values.Collect().histogram;
  }

  // Repeats the last metric under the name that older dashboards read.
  void also_as(const char* name) {
    prometheus::MetricFamily copy = families_.back();
    copy.help = "The older name of " + std::exchange(copy.name, name);
    families_.push_back(std::move(copy));
  }

  std::string text() const { return with_decimal_bounds(prometheus::TextSerializer().Serialize(families_)); }

 private:
  prometheus::ClientMetric& add(const char* name, const char* help, prometheus::MetricType type,
                                const Labels& labels) {
    if (families_.empty() || families_.back().name != name) families_.push_back({name, help, type});
    prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
    sample.label = shared_;
    sample.label.insert(sample.label.end(), labels.begin(), labels.end());
    return sample;
  }

  Labels shared_;
  std::vector<prometheus::MetricFamily> families_;
};

bool caches_prefixes(const EngineOptions& options, const Engine& engine) {
  const std::optional<Pooling>& pooling = engine.limits().pooling;
  return options.enable_prefix_caching && !(pooling && pooling->takes_whole_texts);
}

Labels cache_settings(const EngineOptions& options, const Engine& engine) {
  return {{"block_size", std::to_string(options.block_size)},
          {"cache_dtype", std::string(options.kv_cache_dtype ? name_of(*options.kv_cache_dtype) : "auto")},
          {"enable_prefix_caching", caches_prefixes(options, engine) ? "True" : "False"},
          {"gpu_memory_utilization", fmt::format("{}", options.gpu_memory_utilization)},
          {"num_gpu_blocks", std::to_string(engine.stats().blocks_total)}};
}

}  // namespace

struct Metrics::State {
  void add_totals(const Totals& totals, Exposition& out) const {
    out.gauge("vllm:num_requests_running", "Sequences in the running batch", totals.engine.running);
    out.gauge("vllm:num_requests_waiting", "Sequences waiting for the engine", totals.engine.waiting);
    out.gauge("vllm:kv_cache_usage_perc", "Share of KV blocks that sequences hold, from 0 to 1",
              totals.cache_usage());
    out.also_as("vllm:gpu_cache_usage_perc");
    out.gauge("vllm:cache_config_info", "The KV cache's settings, as labels", 1, cache_labels);
    out.counter("vllm:prompt_tokens_total", "Prompt tokens read, cached or not", totals.prompt_tokens);
    out.counter("vllm:generation_tokens_total", "Tokens generated", totals.generation_tokens);
    out.counter("vllm:num_preemptions_total", "Times that a sequence had to give up its KV blocks",
                totals.engine.preemptions);
    out.counter("vllm:prefix_cache_queries_total", "Prompt tokens looked up in the prefix cache",
                totals.cache_queries);
    out.also_as("vllm:gpu_prefix_cache_queries_total");
    out.counter("vllm:prefix_cache_hits_total", "Prompt tokens found in the prefix cache", totals.cache_hits);
    out.also_as("vllm:gpu_prefix_cache_hits_total");
    for (size_t i = 0; i < finished.size(); ++i) {
      out.counter("vllm:request_success_total", "Sequences that have ended", finished[i],
                  {{"finished_reason", kFinishLabels[i]}});
    }
  }

  void add_speculation(const SpeculationStats& stats, Exposition& out) const {
    const auto& speculation = engine.plan().speculation;
    if (!speculation) return;
    out.counter("vllm:spec_decode_num_drafts_total", "Runs of draft tokens that were checked", stats.drafts);
    out.counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens", stats.draft_tokens);
    out.counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were accepted",
                stats.accepted_tokens);
    for (int place = 0; place < speculation->tokens; ++place) {
      out.counter("vllm:spec_decode_num_accepted_tokens_per_pos_total",
                  "Accepted draft tokens, by place in their run", stats.accepted_at[place],
                  {{"position", std::to_string(place)}});
    }
  }

  void add_adapters(const EngineStats& stats, Exposition& out) const {
    if (!lora.enabled) return;
    // Routers take the series with the highest value for the latest.
    out.gauge("vllm:lora_requests_info", "The adapters in use as labels, with the time as its value",
              std::time(nullptr),
              {{"max_lora", std::to_string(lora.max_loras)},
               {"running_lora_adapters", adapters.names(/*running=*/true)},
               {"waiting_lora_adapters", adapters.names(/*running=*/false)}});
    out.counter("tenon:lora_slot_fills_total", "Times that an adapter was put in a slot",
                stats.adapter_fills);
  }

  void add_histograms(Exposition& out) const {
    out.histogram("vllm:time_to_first_token_seconds", "From arrival to the first token", first_token);
    out.histogram("vllm:inter_token_latency_seconds", "From one token of a sequence to the next", token_gap);
    out.also_as("vllm:time_per_output_token_seconds");
    out.histogram("vllm:request_time_per_output_token_seconds", "A sequence's mean time between tokens",
                  mean_token_gap);
    out.histogram("vllm:e2e_request_latency_seconds", "From arrival to the end", total_time);
    out.histogram("vllm:request_queue_time_seconds", "From submission to the first step", queue_time);
    out.histogram("vllm:request_prefill_time_seconds", "From the first step to the first token",
                  prefill_time);
    out.histogram("vllm:request_decode_time_seconds", "From the first token to the last", decode_time);
    out.histogram("vllm:request_inference_time_seconds", "From the first step to the last token",
                  inference_time);
    out.histogram("vllm:request_prompt_tokens", "A sequence's prompt length", prompt_length);
    out.histogram("vllm:request_generation_tokens", "A sequence's output length", output_length);
    out.histogram("vllm:request_max_num_generation_tokens", "The longest output among a prompt's choices",
                  longest_output);
    out.histogram("vllm:request_params_max_tokens", "The bound on a sequence's output", max_tokens);
    out.histogram("vllm:request_params_n", "Choices for a prompt", choices);
    out.histogram("vllm:iteration_tokens_total", "Tokens computed in a step", step_tokens);
  }

  void add_own(const EngineStats& stats, Exposition& out) const {
    out.gauge("tenon:build_info", "The version and commit, as labels", 1,
              {{"version", version()}, {"commit", commit()}, {"kernels", std::string(engine.kernels())}});
    out.gauge("tenon:engine_healthy", "0 if the engine has failed or is stalled", engine.healthy());
    const HostPool::Usage usage = pool.usage();
    out.gauge("tenon:host_pool_used_bytes", "What requests hold of the host pool", usage.used);
    out.gauge("tenon:host_pool_size_bytes", "The size of the host pool", usage.total);
    out.gauge("tenon:host_pool_waiting_requests", "Requests waiting for the host pool", usage.waiting);
    if (const auto& media = engine.plan().media) {
      out.gauge("tenon:media_cache_held_pieces", "Places in the media caches that sequences hold",
                stats.media_held);
      out.gauge("tenon:media_cache_size_pieces", "Places in the encoder and cross-attention caches",
                media->encoder_cache_pieces + media->cross_cache_pieces);
      out.counter("tenon:encoded_pieces_total", "Image tiles and audio windows encoded",
                  stats.encoded_pieces);
    }
    if (tracer != nullptr) {
      out.counter("tenon:dropped_spans_total", "Spans that did not reach the collector", tracer->dropped());
    }
  }

  const std::string model_name;
  const Engine& engine;
  const HostPool& pool;
  const Tracer* const tracer;
  const Labels cache_labels;
  const bool prefix_caching;
  const LoraOptions lora;
  AdapterActivity adapters;
  const Bounds length_bounds = count_bounds(engine.limits().max_model_len);

  std::atomic<uint64_t> prompt_tokens = 0;
  std::atomic<uint64_t> generation_tokens = 0;
  std::atomic<uint64_t> cache_hits = 0;
  std::array<std::atomic<uint64_t>, kFinishLabels.size()> finished{};

  Histogram first_token{first_token_bounds()};
  Histogram token_gap{token_gap_bounds()};
  Histogram mean_token_gap{token_gap_bounds()};
  Histogram total_time{request_time_bounds()};
  Histogram queue_time{request_time_bounds()};
  Histogram prefill_time{request_time_bounds()};
  Histogram decode_time{request_time_bounds()};
  Histogram inference_time{request_time_bounds()};
  Histogram prompt_length{length_bounds};
  Histogram output_length{length_bounds};
  Histogram longest_output{length_bounds};
  Histogram max_tokens{length_bounds};
  Histogram choices{count_bounds(20)};
  Histogram step_tokens{{1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}};
};

Metrics::Metrics(std::string model_name, const EngineOptions& options, const Engine& engine,
                 const HostPool& pool, const Tracer* tracer)
    : state_(new State{std::move(model_name), engine, pool, tracer, cache_settings(options, engine),
                       caches_prefixes(options, engine), options.lora}) {}

Metrics::~Metrics() = default;

std::string Metrics::text() const {
  const Totals now = totals();
  Exposition out(state_->model_name);
  state_->add_totals(now, out);
  state_->add_speculation(now.engine.speculation, out);
  state_->add_adapters(now.engine, out);
  state_->add_histograms(out);
  state_->add_own(now.engine, out);
  return out.text();
}

Metrics::Totals Metrics::totals() const {
  // Hits are read first and written last, so that they never exceed the queries.
  const uint64_t cache_hits = state_->cache_hits;
  const uint64_t prompt_tokens = state_->prompt_tokens;
  return {.prompt_tokens = prompt_tokens,
          .generation_tokens = state_->generation_tokens,
          .cache_queries = state_->prefix_caching ? prompt_tokens : 0,
          .cache_hits = cache_hits,
          .engine = state_->engine.stats()};
}

AdapterActivity& Metrics::adapters() { return state_->adapters; }

void Metrics::count_step(int tokens) { state_->step_tokens.Observe(tokens); }

void Metrics::count_first_output(int prompt_tokens, int cached_tokens, int tokens,
                                 double seconds_since_arrival) {
  state_->prompt_tokens += prompt_tokens;
  state_->cache_hits += cached_tokens;
  state_->generation_tokens += tokens;
  state_->first_token.Observe(seconds_since_arrival);
}

void Metrics::count_later_output(int tokens, double seconds_since_last) {
  state_->generation_tokens += tokens;
  state_->token_gap.Observe(seconds_since_last);
}

void Metrics::count_sequence(FinishReason reason, int prompt_tokens, int tokens, int max_tokens,
                             const Latencies& latencies) {
  State& state = *state_;
  state.prompt_length.Observe(prompt_tokens);
  state.output_length.Observe(tokens);
  state.max_tokens.Observe(max_tokens);
  state.total_time.Observe(latencies.total);
  state.queue_time.Observe(latencies.queue);
  if (latencies.first_token) {
    state.prefill_time.Observe(latencies.prefill);
    state.decode_time.Observe(latencies.decode);
    state.inference_time.Observe(latencies.prefill + latencies.decode);
  }
  if (tokens > 1) state.mean_token_gap.Observe(latencies.decode / (tokens - 1));
  ++state.finished.at(index_of(reason));
}

void Metrics::count_prompt(int choices, int longest_output) {
  state_->choices.Observe(choices);
  state_->longest_output.Observe(longest_output);
}

const char* finish_label(FinishReason reason) { return kFinishLabels.at(index_of(reason)); }

}  // namespace tenon
