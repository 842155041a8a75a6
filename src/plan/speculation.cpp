#include "plan/speculation.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

using Method = SpeculationOptions::Method;

void check_draft(const SpeculationOptions& speculation, const Model& model, const Model& draft) {
  if (draft.encoder) {
    throw UsageError("the draft {} is a {}, which has an encoder; name a text model in --speculative-config",
                     speculation.model, draft.architecture);
  }
  if (draft.vocab_size != model.vocab_size) {
    throw UsageError(
        "the draft {} has a vocabulary of {} tokens, and the model one of {}; name a draft with the model's "
        "vocabulary in --speculative-config, or use the method ngram",
        speculation.model, draft.vocab_size, model.vocab_size);
  }
  if (model.task == Task::kTranscribe) {
    throw UsageError("a draft model cannot hear Whisper's audio; give --speculative-config the method ngram");
  }
}

}  // namespace

std::optional<Model> read_draft(const EngineOptions& options) {
  if (options.speculation.method != Method::kDraftModel) return std::nullopt;
  return read_model(Config::read(options.speculation.folder, "", {}));
}

EngineOptions options_of_draft(EngineOptions options) {
  options.quantization = options.speculation.quantization;
  options.speculation = {};
  options.kernel_tuning_seconds *= kDraftShareOfTuning;
  options.tensor_parallel_size = 1;
  options.pipeline_parallel_size = 1;
  return options;
}

void check_speculation(const EngineOptions& options, const Model& model, const std::optional<Model>& draft) {
  const SpeculationOptions& speculation = options.speculation;
  if (speculation.method == Method::kOff) return;
  if (speculation.tokens < 1 || speculation.tokens > SpeculationOptions::kMostTokens) {
    throw UsageError("--speculative-config.num_speculative_tokens is {}, and must be from 1 to {}",
                     speculation.tokens, SpeculationOptions::kMostTokens);
  }
  if (speculation.lookup_min < 1 || speculation.lookup_min > speculation.lookup_max) {
    throw UsageError(
        "--speculative-config.prompt_lookup_min is {}, and must be from 1 to prompt_lookup_max, {}",
        speculation.lookup_min, speculation.lookup_max);
  }
  if (speculation.method != Method::kDraftModel) return;
  if (options.hosts.size() > 1) {
    throw UsageError(
        "a draft model runs only where one process holds every rank, and this job has {}; give "
        "--speculative-config the method ngram",
        options.hosts.size());
  }
  TENON_ASSERT(draft);
  check_draft(speculation, model, *draft);
}

// The GPU's is an estimate, from the ratio of arithmetic to bandwidth of common cards.
float rows_for_a_step(Device device) { return device == Device::kCpu ? 5 : 100; }

// A step takes the time of its rows and of the weights, and gives a token for each row. The margin is for
// chances that are only estimates, and the floor for what a step with draft tokens loses on a GPU: the next
// step queued behind it.
float price_of_row(Device device, int rows) {
  constexpr float kMargin = 1.25F;
  constexpr float kFloor = 0.2F;
  const auto count = static_cast<float>(rows);
  return std::max(kFloor, kMargin * count / (rows_for_a_step(device) + count));
}

// The draft has one rank's threads or card, while the model's weights are read by all ranks of a stage.
float cost_of_draft(const PlanReport& report) {
  const uint64_t draft = report.speculation->weights_bytes;
  uint64_t all = 0;
  for (const PlanReport::Rank& rank : report.ranks) all += rank.role == "encoder" ? 0 : rank.weights_bytes;
  return static_cast<float>(draft * report.tensor_parallel_size) / static_cast<float>(all - draft);
}

}  // namespace tenon
