#include "engine/runner_loader.h"

#include <algorithm>
#include <future>
#include <set>
#include "base/error.h"
#include "checkpoint/stored_head.h"
#include "plan/speculation.h"
#include "ranks/draft_ranks.h"
#include "ranks/job/start_up.h"
#include "ranks/load/open_weights.h"
#include "ranks/open_ranks.h"

namespace tenon {

Job* job_of(const EngineOptions& options) { return options.hosts.size() > 1 ? Job::current() : nullptr; }

RunnerLoader::RunnerLoader(const std::filesystem::path& folder, const EngineOptions& options,
                           const Model& model, const std::optional<Model>& draft, std::span<const Plan> plans,
                           const cpu::Kernels& kernels)
    : options_(options), model_(model), draft_(draft), plans_(plans), kernels_(kernels) {
  open(folder, options);
}

void RunnerLoader::open(const std::filesystem::path& folder, const EngineOptions& options) {
  if (draft_ && !draft_weights_)
    draft_weights_ =
        open_weights(options_.speculation.folder, options_of_draft(options_), *draft_, *plans_.front().draft);
  weights_ = open_weights(folder, options, model_, plans_.front());
  folder_ = folder;
}

void RunnerLoader::choose(const std::filesystem::path& folder) {
  if (model_.ties_embeddings && has_own_head(Safetensors(folder))) {
    throw ModelError(
        R"(the head in {} differs from its embeddings, and this engine has one matrix for both; start it with --hf-overrides '{{"tie_word_embeddings": false}}')",
        folder.string());
  }
  // Trainers start on dummy weights, and then give their own.
  EngineOptions options = options_;
  options.load_format = LoadFormat::kSafetensors;
  open(folder, options);
}

std::vector<std::unique_ptr<Ranks>> RunnerLoader::open_replicas(
    const CountedWeights::Listener& on_loading) const {
  if (Job* job = job_of(options_))
    return lead_ranks(*job, folder_, options_, plans_, *weights_, kernels_, on_loading);
  const CountedWeights counted(*weights_, plans_, on_loading);
  // On one card, they would spoil one another's timings of kernels and readings of free memory.
  const bool shares_cards =
      std::set(options_.gpus.begin(), options_.gpus.end()).size() < options_.gpus.size();
  std::vector<std::future<std::unique_ptr<Ranks>>> loads;
  for (const Plan& plan : plans_) {
    loads.push_back(std::async(loads.empty() || shares_cards ? std::launch::deferred : std::launch::async,
                               [&] { return open_ranks(plan, options_, counted, kernels_); }));
  }
  std::vector<std::unique_ptr<Ranks>> replicas;
  replicas.reserve(loads.size());
  for (auto& load : loads) replicas.push_back(load.get());
  return replicas;
}

std::vector<std::unique_ptr<Runner>> RunnerLoader::load(std::span<const Runner::Hooks> hooks,
                                                        const CountedWeights::Listener& on_loading) {
  if (!weights_) throw ModelError("the weights in {} are no longer open", folder_.string());
  std::vector<std::unique_ptr<Ranks>> replicas = open_replicas(on_loading);
  std::vector<std::unique_ptr<Runner>> runners;
  kernel_reports_.clear();
  for (const Plan& plan : plans_) {
    std::unique_ptr<Ranks>& ranks = replicas[plan.replica];
    std::ranges::move(ranks->kernel_reports(), std::back_inserter(kernel_reports_));
    std::unique_ptr<Ranks> draft;
    if (draft_) {
      const CountedWeights counted(*draft_weights_, {plan.draft.get(), 1}, on_loading);
      draft = open_draft_ranks(*plan.draft, options_of_draft(options_), counted, kernels_, *ranks);
      std::ranges::move(draft->kernel_reports(), std::back_inserter(kernel_reports_));
    }
    runners.push_back(std::make_unique<Runner>(model_, plan, options_, std::move(ranks), std::move(draft),
                                               kernels_, hooks[plan.replica]));
  }
  for (std::unique_ptr<WeightSource>* source : {&weights_, &draft_weights_}) {
    if (*source) (*source)->drop_buffers();
    if (!options_.enable_sleep_mode) source->reset();
  }
  return runners;
}

}  // namespace tenon
