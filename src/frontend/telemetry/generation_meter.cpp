#include "frontend/telemetry/generation_meter.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "frontend/telemetry/trace.h"

namespace tenon {
namespace {

using Clock = GenerationMeter::Clock;

double seconds(Clock::duration length) { return std::chrono::duration<double>(length).count(); }

void keep_earlier(std::optional<Clock::time_point>& kept, std::optional<Clock::time_point> other) {
  if (other && (!kept || *other < *kept)) kept = other;
}

// A collector refuses a whole batch for one string that is not UTF-8.
std::string printable(std::string_view label) {
  constexpr size_t kLongest = 256;
  std::string text(label.substr(0, kLongest));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

// So that 0.7 is not reported as 0.699999988.
double as_written(float value) { return std::round(static_cast<double>(value) * 1e6) / 1e6; }

}  // namespace

GenerationMeter::GenerationMeter(const Frontend& frontend, const GenerationRequest& request,
                                 Clock::time_point arrived)
    : frontend_(frontend),
      request_(request),
      arrived_(arrived),
      max_model_len_(frontend.engine().limits().max_model_len),
      sequences_(request.prompts.size() * request.n),
      open_choices_(request.prompts.size(), request.n),
      open_prompts_(request.prompts.size()) {
  if (request.model.adapter) adapter_.emplace(frontend.metrics().adapters(), request.model.name);
}

void GenerationMeter::note(int index, const Event& event) {
  const Clock::time_point now = Clock::now();
  Sequence& sequence = sequences_[index];
  Times& times = sequence.times;
  if (adapter_ && event.started && !times.started) adapter_->start();
  keep_earlier(times.started, event.started);
  // A prompt that is only scored, or pooled, ends with no token.
  if (event.tokens > 0 || event.finish == FinishReason::kLength ||
      (request_.pooling && event.finish == FinishReason::kStop)) {
    if (times.first_output) {
      frontend_.metrics().count_later_output(event.tokens, seconds(now - times.last_output));
    } else {
      frontend_.metrics().count_first_output(prompt_length(index), event.cached_tokens, event.tokens,
                                             seconds(now - arrived_));
      times.first_output = now;
      sequence.cached_tokens = event.cached_tokens;
    }
    times.last_output = now;
    sequence.tokens += event.tokens;
  }
  if (!event.finish) return;
  sequence.finish = *event.finish;
  end_sequence(index, now);
}

int GenerationMeter::prompt_length(int index) const {
  return static_cast<int>(request_.prompts[index / request_.n].ids.size());
}

Latencies GenerationMeter::latencies_of(const Times& times, Clock::time_point end) const {
  const Clock::time_point started = times.started.value_or(end);
  Latencies latencies{.total = seconds(end - arrived_), .queue = seconds(started - submitted_)};
  if (times.first_output) {
    latencies.first_token = seconds(*times.first_output - arrived_);
    latencies.prefill = seconds(*times.first_output - started);
    latencies.decode = seconds(times.last_output - *times.first_output);
  }
  return latencies;
}

void GenerationMeter::end_sequence(int index, Clock::time_point now) {
  const Sequence& sequence = sequences_[index];
  const int room = max_model_len_ - prompt_length(index);
  frontend_.metrics().count_sequence(sequence.finish, prompt_length(index), sequence.tokens,
                                     std::min(request_.params.max_tokens, room),
                                     latencies_of(sequence.times, now));
  const size_t prompt = index / request_.n;
  if (--open_choices_[prompt] > 0) return;
  const auto choices = std::span(sequences_).subspan(prompt * request_.n, request_.n);
  frontend_.metrics().count_prompt(request_.n, std::ranges::max(choices, {}, &Sequence::tokens).tokens);
  if (--open_prompts_ > 0) return;
  adapter_.reset();
  if (frontend_.tracer() != nullptr) send_span(now);
}

void GenerationMeter::send_span(Clock::time_point now) const {
  Times times;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t tokens = 0;
  FinishReason gravest = FinishReason::kStop;
  for (int index = 0; index < std::ssize(sequences_); ++index) {
    const Sequence& sequence = sequences_[index];
    keep_earlier(times.started, sequence.times.started);
    keep_earlier(times.first_output, sequence.times.first_output);
    times.last_output = std::max(times.last_output, sequence.times.last_output);
    tokens += sequence.tokens;
    gravest = std::max(gravest, sequence.finish);
    // As in a reply's usage, a prompt counts once however many choices it has.
    if (index % request_.n != 0) continue;
    prompt_tokens += prompt_length(index);
    cached_tokens += sequence.cached_tokens;
  }

  const Latencies latencies = latencies_of(times, now);
  Span span{.parent = request_.trace_parent,
            .length = now - arrived_,
            .failed = gravest >= FinishReason::kError,
            .attributes = {{"gen_ai.request.id", printable(request_.label)},
                           {"gen_ai.response.model",
                            request_.model.name.empty() ? frontend_.model_name() : request_.model.name},
                           {"gen_ai.request.n", int64_t{request_.n}},
                           {"gen_ai.usage.num_sequences", std::ssize(sequences_)},
                           {"gen_ai.usage.prompt_tokens", prompt_tokens},
                           {"gen_ai.usage.completion_tokens", tokens},
                           {"gen_ai.latency.e2e", latencies.total},
                           {"gen_ai.latency.time_in_queue", latencies.queue},
                           {"tenon.cached_tokens", cached_tokens},
                           {"tenon.finish_reason", std::string(finish_label(gravest))}}};
  if (!request_.pooling) {
    span.attributes.push_back({"gen_ai.request.temperature", as_written(request_.params.temperature)});
    span.attributes.push_back({"gen_ai.request.top_p", as_written(request_.params.top_p)});
  }
  if (!request_.open_ended && !request_.pooling) {
    span.attributes.push_back({"gen_ai.request.max_tokens", int64_t{request_.params.max_tokens}});
  }
  if (latencies.first_token) {
    span.attributes.insert(
        span.attributes.end(),
        {{"gen_ai.latency.time_to_first_token", *latencies.first_token},
         {"gen_ai.latency.time_in_model_prefill", latencies.prefill},
         {"gen_ai.latency.time_in_model_decode", latencies.decode},
         {"gen_ai.latency.time_in_model_inference", latencies.prefill + latencies.decode}});
  }
  frontend_.tracer()->send(std::move(span));
}

}  // namespace tenon
