#include "engine/runner_loader.h"

#include <algorithm>
#include "base/error.h"
#include "checkpoint/stored_head.h"
#include "plan/speculation.h"
#include "ranks/draft_ranks.h"
#include "ranks/job/start_up.h"
#include "ranks/load/open_weights.h"
#include "ranks/open_ranks.h"

namespace tenon {

Job* job_of(const EngineOptions& options) { return options.hosts.size() > 1 ? Job::current() : nullptr; }

RunnerLoader::RunnerLoader(const EngineOptions& options, const Model& model,
                           const std::optional<Model>& draft, const Plan& plan, const cpu::Kernels& kernels,
                           Runner::Hooks hooks)
    : options_(options),
      model_(model),
      draft_(draft),
      plan_(plan),
      kernels_(kernels),
      hooks_(std::move(hooks)) {}

void RunnerLoader::choose(const std::filesystem::path& folder) {
  if (draft_ && !draft_weights_)
    draft_weights_ =
        open_weights(options_.speculation.folder, options_of_draft(options_), *draft_, *plan_.draft);
  // Trainers start on dummy weights, and then give their own.
  EngineOptions options = options_;
  if (!folder_.empty()) options.load_format = LoadFormat::kSafetensors;
  if (!folder_.empty() && model_.ties_embeddings && has_own_head(Safetensors(folder))) {
    throw ModelError(
        R"(the head in {} differs from its embeddings, and this engine has one matrix for both; start it with --hf-overrides '{{"tie_word_embeddings": false}}')",
        folder.string());
  }
  weights_ = open_weights(folder, options, model_, plan_);
  folder_ = folder;
}

std::unique_ptr<Runner> RunnerLoader::load(const CountedWeights::Listener& on_loading) {
  if (!weights_) throw ModelError("the weights in {} are no longer open", folder_.string());
  Job* job = job_of(options_);
  std::unique_ptr<Ranks> ranks =
      job != nullptr ? lead_ranks(*job, folder_, options_, plan_, *weights_, kernels_, on_loading)
                     : open_ranks(plan_, options_, CountedWeights(*weights_, plan_, on_loading), kernels_);
  kernel_reports_ = ranks->kernel_reports();
  std::unique_ptr<Ranks> draft;
  if (draft_) {
    const CountedWeights counted(*draft_weights_, *plan_.draft, on_loading);
    draft = open_draft_ranks(*plan_.draft, options_of_draft(options_), counted, kernels_, *ranks);
    std::ranges::move(draft->kernel_reports(), std::back_inserter(kernel_reports_));
  }
  for (std::unique_ptr<WeightSource>* source : {&weights_, &draft_weights_}) {
    if (*source) (*source)->drop_buffers();
    if (!options_.enable_sleep_mode) source->reset();
  }
  return std::make_unique<Runner>(model_, plan_, options_, std::move(ranks), std::move(draft), kernels_,
                                  hooks_);
}

}  // namespace tenon
