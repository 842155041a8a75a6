#include "ranks/job/start_up.h"

#include "plan/processes.h"
#include "ranks/devices.h"
#include "ranks/gpu_check.h"
#include "ranks/job/job_ranks.h"
#include "ranks/job/proof.h"
#include "ranks/load/open_weights.h"
#include "ranks/self_check.h"

namespace tenon {
namespace {

constexpr auto kTopic = Line::Topic::kProof;

// A process's word after planning, and again after loading.
struct Word {
  std::string trouble;
  bool is_the_models = false;
  Proof proof;

  static auto fields(auto& self) { return std::tie(self.trouble, self.is_the_models, self.proof); }
};

// Trouble is found as soon as any process reports it, since the others may be waiting for that one.
std::vector<Proof> hear_all(Job& job) {
  std::vector<Proof> proofs(job.members().size());
  std::vector<int> left;
  for (int process = 1; process < std::ssize(proofs); ++process) left.push_back(process);
  while (!left.empty()) {
    const int process = job.links().await_any(left, kTopic);
    std::erase(left, process);
    auto word = wire::unpack<Word>(job.links().take({process, kTopic}, Waiting::kForResult));
    if (word.is_the_models) throw ModelError("{}: {}", job.name_of(process), word.trouble);
    if (!word.trouble.empty()) throw UsageError("{}: {}", job.name_of(process), word.trouble);
    proofs[process] = std::move(word.proof);
  }
  return proofs;
}

[[noreturn]] void load_and_serve(Job& job, const std::filesystem::path& folder,
                                 const EngineOptions& options) {
  Links& links = job.links();
  Job::Lease working = job.work();
  const Model model = open_model(folder, options);
  const Plan plan = make_plan(model, options, this_host());
  const JobMap map(plan, options);
  const cpu::Kernels& kernels = choose_kernels(plan);
  std::vector<DeviceId> devices;
  for (const Plan::Rank& rank : plan.ranks_in(map.share(job.process()))) devices.push_back(rank.device);
  require_gpus(devices);
  check_gpus(plan, options, kernels, map.share(job.process()));
  std::unique_ptr<WeightSource> weights = open_weights(folder, options, model, plan);
  const Word word{.proof = prove(folder, options, plan, *weights, job.process(), [&] { job.moved(); })};
  working.reset();
  links.give({0, kTopic}, wire::pack(word), Waiting::kIdle);
  links.take({0, kTopic}, Waiting::kIdle);

  const CountedWeights counted(*weights, plan, [&](uint64_t /*done*/, uint64_t /*total*/) { job.moved(); });
  std::optional<Share> share;
  try {
    share.emplace(job, PartSite{map, options, counted, kernels, links});
  } catch (const std::exception& error) {
    // The first process may be inside NCCL, waiting for this one, and deaf to a word.
    if (options.device != Device::kCpu) job.fail(error.what());
    throw;
  }
  weights.reset();
  links.give({0, kTopic}, wire::pack(Word()), Waiting::kIdle);
  stay_until_exit();
}

}  // namespace

std::unique_ptr<Ranks> lead_ranks(Job& job, const std::filesystem::path& folder, const EngineOptions& options,
                                  const Plan& plan, const WeightSource& weights, const cpu::Kernels& kernels,
                                  const CountedWeights::Listener& on_loading) {
  const Proof own = prove(folder, options, plan, weights, 0, [&] { job.moved(); });
  const std::vector<Proof> proofs = hear_all(job);
  for (int process = 1; process < std::ssize(proofs); ++process) {
    if (const std::string wrong = difference(own, proofs[process], plan); !wrong.empty()) {
      throw ModelError("{} {}", job.name_of(process), wrong);
    }
  }
  for (int process = 1; process < std::ssize(proofs); ++process) {
    job.links().give({process, kTopic}, {}, Waiting::kForResult);
  }
  const CountedWeights counted(
      weights, plan,
      [&](uint64_t done, uint64_t total) {
        job.moved();
        if (on_loading) on_loading(done, total);
      },
      ranks_by_process(options).front());
  auto ranks = std::make_unique<JobRanks>(job, plan, options, counted, kernels);
  hear_all(job);
  return ranks;
}

void follow_ranks(Job& job, EngineOptions options,
                  const std::function<std::filesystem::path(EngineOptions&)>& find_files) {
  Word word;
  try {
    const std::filesystem::path folder = find_files(options);
    load_and_serve(job, folder, options);
  } catch (const ModelError& error) {
    word = {error.what(), true};
  } catch (const std::exception& error) {
    word = {error.what()};
  }
  job.links().give({0, kTopic}, wire::pack(word), Waiting::kIdle);
  stay_until_exit();
}

}  // namespace tenon
