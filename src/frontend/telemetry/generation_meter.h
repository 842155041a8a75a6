#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "frontend/frontend.h"
#include "frontend/generation_request.h"
#include "frontend/telemetry/adapter_activity.h"

namespace tenon {

// Times one request's sequences, for the metrics and for its span. One thread at a time may use it.
class GenerationMeter {
 public:
  using Clock = std::chrono::steady_clock;

  // What a call of a sequence's sink came to.
  struct Event {
    int tokens = 0;  // that the reader gets
    int cached_tokens = 0;
    std::optional<Clock::time_point> started;
    std::optional<FinishReason> finish;  // in the last call, and no other
  };

  // Make it just before the request is submitted. Its arguments must outlive it.
  GenerationMeter(const Frontend& frontend, const GenerationRequest& request, Clock::time_point arrived);

  void note(int index, const Event& event);

 private:
  // Of one sequence, or from the earliest to the latest of several.
  struct Times {
    std::optional<Clock::time_point> started;
    std::optional<Clock::time_point> first_output;
    Clock::time_point last_output;
  };

  struct Sequence {
    Times times;
    int tokens = 0;
    int cached_tokens = 0;
    FinishReason finish = FinishReason::kAbort;
  };

  int prompt_length(int index) const;
  Latencies latencies_of(const Times& times, Clock::time_point end) const;
  void end_sequence(int index, Clock::time_point now);
  void send_span(Clock::time_point now) const;

  const Frontend& frontend_;
  const GenerationRequest& request_;
  const Clock::time_point arrived_;
  const int max_model_len_;  // the engine cannot be asked while it is being destroyed
  const Clock::time_point submitted_ = Clock::now();
  std::vector<Sequence> sequences_;
  std::vector<int> open_choices_;  // of each prompt
  size_t open_prompts_;
  std::optional<AdapterActivity::Use> adapter_;
};

}  // namespace tenon
