#include "plan/speculation.h"

#include <algorithm>

#include <cmath>
#include "base/error.h"
#include "models/eagle3.h"
#include "plan/planner.h"
#include "plan/rank_layout.h"

namespace tenon {
namespace {

using Method = SpeculationOptions::Method;

void check_draft(const SpeculationOptions& speculation, const Model& model, const Model& draft) {
  if (draft.encoder) {
    throw UsageError("the draft {} is a {}, which has an encoder; name a text model in --speculative-config",
                     speculation.model, draft.architecture);
  }
  if (!record(draft, {}).front().states.empty()) {
    throw UsageError(
        "the draft {} is a {}, which has recurrent layers; give --speculative-config the method mtp or ngram",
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

DraftHead read_head(const Model& model, const std::filesystem::path& folder, const EngineOptions& options) {
  const SpeculationOptions& speculation = options.speculation;
  if (speculation.method == Method::kMtp) {
    if (model.mtp) return *model.mtp;
    throw UsageError(
        "this {} has no MTP layer that Tenon runs; give --speculative-config the method eagle3, draft_model "
        "or ngram",
        model.architecture);
  }
  if (model.trunk_layers == 0) {
    throw UsageError(
        "{} cannot have an EAGLE-3 head; give --speculative-config the method draft_model or ngram",
        model.architecture);
  }
  const HeadTables own =
      options.load_format == LoadFormat::kDummy ? HeadTables() : find_head_tables(speculation.folder, folder);
  try {
    return read_eagle3(Config::read(speculation.folder), model, own);
  } catch (const ModelError& error) {
    throw ModelError("the EAGLE-3 head {} cannot run with this model: {}", speculation.model, error.what());
  }
}

// What the ranks read for a lone draft token, the model's vocabulary included.
double head_token_bytes(const Plan& plan) {
  double bytes = 0;
  for (const Plan::Rank& rank : plan.ranks) {
    const Program& program = rank.program;
    for (const Op& op : std::span(program.ops).subspan(program.draft_begin)) {
      if (const auto* dense = std::get_if<op::Linear>(&op))
        bytes += static_cast<double>(weight_bytes(rank.layout, dense->weight));
      if (const auto* routed = std::get_if<op::ExpertLinear>(&op)) {
        bytes += static_cast<double>(weight_bytes(rank.layout, routed->weight)) * program.experts_per_token /
                 program.weights[routed->weight].experts;
      }
    }
  }
  return bytes;
}

}  // namespace

std::optional<Model> read_draft(const EngineOptions& options) {
  if (options.speculation.method != Method::kDraftModel) return std::nullopt;
  return read_model(Config::read(options.speculation.folder, "", {}));
}

Model with_draft_head(Model model, const std::filesystem::path& folder, const EngineOptions& options) {
  if (options.speculation.uses_head()) model.draft_head = read_head(model, folder, options);
  return model;
}

// On a GPU, a step with draft tokens gives up the next one's place in the queue, at a cost that is not known.
EngineOptions with_usual_drafts(EngineOptions options, const Model& model) {
  if (options.speculation_is_open && options.device == Device::kCpu && model.task == Task::kGenerate)
    options.speculation = {.method = Method::kNgram, .tokens = SpeculationOptions::kUsualTokens};
  return options;
}

EngineOptions options_of_draft(EngineOptions options) {
  options.quantization = options.speculation.quantization;
  options.speculation = {};
  options.lora = {};
  options.kernel_tuning_seconds *= kDraftShareOfTuning;
  options.tensor_parallel_size = 1;
  options.pipeline_parallel_size = 1;
  options.data_parallel_size = 1;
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
  TENON_ASSERT(!speculation.uses_head() || model.draft_head);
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

RowPrices::RowPrices(const Plan& plan) : device_(plan.sampling_rank().device.kind) {
  for (const Plan::Rank& rank : plan.ranks) {
    for (WeightId id = 0; id < std::ssize(rank.program.weights); ++id) {
      const Weight& weight = rank.program.weights[id];
      if (weight.in_encoder || weight.in_draft_head) continue;
      (weight.experts > 1 ? expert_bytes_ : dense_bytes_) +=
          static_cast<double>(weight_bytes(rank.layout, id));
      if (weight.experts > 1)
        chosen_share_ = static_cast<double>(rank.program.experts_per_token) / weight.experts;
    }
  }
}

// A step takes the time of its rows and of the weights, and gives a token for each row. The margin is for
// chances that are only estimates, and the floor for what a step with draft tokens loses on a GPU: the next
// step queued behind it. A row also costs the experts that it is the first to choose.
float RowPrices::at(int rows) const {
  constexpr double kMargin = 1.25;
  constexpr double kFloor = 0.2;
  const double unread = expert_bytes_ * std::pow(1 - chosen_share_, rows);
  const double arithmetic = token_bytes() / rows_for_a_step(device_);
  const double step = dense_bytes_ + expert_bytes_ - unread + rows * arithmetic;
  return static_cast<float>(std::max(kFloor, kMargin * rows * (arithmetic + chosen_share_ * unread) / step));
}

// A draft model has one rank's threads or card, while the model's weights are read by all ranks of a stage.
float cost_of_draft(const Plan& plan) {
  if (!plan.draft) return static_cast<float>(head_token_bytes(plan) / RowPrices(plan).token_bytes());
  return static_cast<float>(RowPrices(*plan.draft).token_bytes() * plan.report.tensor_parallel_size /
                            RowPrices(plan).token_bytes());
}

}  // namespace tenon
