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
  const std::vector<Plan> replicas = plan_replicas(model, options, this_host());
  const cpu::Kernels& kernels = choose_kernels(replicas.front());
  std::vector<DeviceId> devices;
  for (const Plan& plan : replicas) {
    const Range held = plan.own(ranks_by_process(options)[job.process()]);
    for (int rank = held.begin; rank < held.end; ++rank) devices.push_back(plan.ranks[rank].device);
  }
  require_gpus(devices);
  check_gpus(replicas, options, kernels, job.process());
  std::unique_ptr<WeightSource> weights = open_weights(folder, options, model, replicas.front());
  const Word word{.proof = prove(folder, options, replicas, *weights, job.process(), [&] { job.moved(); })};
  working.reset();
  links.give({0, kTopic}, wire::pack(word), Waiting::kIdle);
  links.take({0, kTopic}, Waiting::kIdle);

  const CountedWeights counted(*weights, replicas,
                               [&](uint64_t /*done*/, uint64_t /*total*/) { job.moved(); });
  std::optional<Shares> shares;
  try {
    shares.emplace(job, replicas, options, counted, kernels);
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

std::vector<std::unique_ptr<Ranks>> lead_ranks(Job& job, const std::filesystem::path& folder,
                                               const EngineOptions& options, std::span<const Plan> replicas,
                                               const WeightSource& weights, const cpu::Kernels& kernels,
                                               const CountedWeights::Listener& on_loading) {
  const Proof own = prove(folder, options, replicas, weights, 0, [&] { job.moved(); });
  const std::vector<Proof> proofs = hear_all(job);
  for (int process = 1; process < std::ssize(proofs); ++process) {
    if (const std::string wrong = difference(own, proofs[process], replicas.front()); !wrong.empty()) {
      throw ModelError("{} {}", job.name_of(process), wrong);
    }
  }
  for (int process = 1; process < std::ssize(proofs); ++process) {
    job.links().give({process, kTopic}, {}, Waiting::kForResult);
  }
  const CountedWeights counted(weights, replicas, [&](uint64_t done, uint64_t total) {
    job.moved();
    if (on_loading) on_loading(done, total);
  });
  const auto shares = std::make_shared<const Shares>(job, replicas, options, counted, kernels);
  std::vector<std::unique_ptr<Ranks>> ranks;
  for (const Plan& plan : replicas)
    ranks.push_back(std::make_unique<JobRanks>(job.links(), shares, plan.replica));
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
