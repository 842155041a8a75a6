#include "frontend/launch/job_launch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/version.h"
#include "comm/job/launcher.h"
#include "flags/value.h"
#include "hub/linked_models.h"
#include "plan/processes.h"
#include "ranks/job/start_up.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr auto kTopic = Line::Topic::kConfiguration;

// Every member is named, so that adding one to EngineOptions does not compile until it is sent too.
// The modes for log-probabilities and sleep concern only the first process.
auto fields_of_engine(auto& options) {
  auto& [dtype, kv_cache_dtype, quantization, load_format, hf_overrides, linked_models, max_model_len,
         max_logprobs, logprobs_mode, seed, device, device_is_open, gpus, gpus_have_bf16, gpus_have_fp8,
         nvlink, enforce_eager, tuning_seconds, device_memory, host_pool_bytes, tls_bytes, utilization,
         kv_cache_bytes, blocks, block_size, prefix_caching, max_num_seqs, batched_tokens, chunked_prefill,
         policy, speculation, speculation_is_open, lora, tensor_parallel, pipeline_parallel, data_parallel,
         threads, hosts, distributed_timeout, sleep_mode, stall_timeout, mm_limits, encoder_mode,
         encoder_devices, encoder_pieces, max_pixels, media_pool_bytes, pooling] = options;
  return std::tie(dtype, kv_cache_dtype, quantization, load_format, hf_overrides, linked_models,
                  max_model_len, max_logprobs, seed, device, device_is_open, gpus, gpus_have_bf16,
                  gpus_have_fp8, nvlink, enforce_eager, tuning_seconds, device_memory, host_pool_bytes,
                  tls_bytes, utilization, kv_cache_bytes, blocks, block_size, prefix_caching, max_num_seqs,
                  batched_tokens, chunked_prefill, policy, speculation, speculation_is_open, lora,
                  tensor_parallel, pipeline_parallel, data_parallel, threads, hosts, distributed_timeout,
                  stall_timeout, mm_limits, encoder_mode, encoder_devices, encoder_pieces, max_pixels,
                  media_pool_bytes, pooling);
}

struct Configuration {
  EngineOptions engine;
  LogOptions log;
  fs::path folder;
  std::string hub_name;  // empty if the user named a folder
  fs::path download_dir;
  std::string hf_token;
  bool draft_is_from_hub = false;

  static auto fields(auto& self) {
    return std::tuple_cat(fields_of_engine(self.engine),
                          std::tie(self.log, self.folder, self.hub_name, self.download_dir, self.hf_token,
                                   self.draft_is_from_hub));
  }
};

// The first host's folders if this one has them too, as on a shared disk; else the same commit from its own
// cache.
fs::path find_files(const Configuration& configuration, Job& job, EngineOptions& engine) {
  const auto is_here = [](const fs::path& folder) {
    std::error_code ignored;
    return fs::exists(folder / "config.json", ignored);
  };
  const bool weights = engine.load_format != LoadFormat::kDummy;
  const HubOptions hub{.revision = configuration.folder.filename(),
                       .download_dir = configuration.download_dir,
                       .token = configuration.hf_token,
                       .names_only = true,
                       .on_transfer = [&job] { job.moved(); }};
  fs::path folder = configuration.folder;
  if (!is_here(folder) && configuration.hub_name.empty()) {
    throw ModelError("{} is missing; every host needs the model at the first host's path",
                     (folder / "config.json").string());
  }
  if (!is_here(folder))
    folder = find_model(configuration.hub_name, {.tokenizer = false, .weights = weights}, hub);
  if (SpeculationOptions& draft = engine.speculation; draft.names_model() && !is_here(draft.folder)) {
    HubOptions of_draft = hub;
    of_draft.revision = draft.folder.filename();
    if (!configuration.draft_is_from_hub) {
      throw ModelError("{} is missing; every host needs the draft at the first host's path",
                       (draft.folder / "config.json").string());
    }
    draft.folder = find_model(draft.model, {.tokenizer = false, .weights = weights}, of_draft);
  }
  if (std::ranges::all_of(engine.linked_models, [&](const auto& link) { return is_here(link.second); })) {
    return folder;
  }
  LinkedModels links(configuration.hub_name.empty() ? folder.string() : configuration.hub_name, folder,
                     engine.hf_overrides,
                     {.download_dir = hub.download_dir, .token = hub.token, .on_transfer = hub.on_transfer});
  const auto limit = engine.limit_mm_per_prompt.find("audio");
  if (weights) links.fetch_weights(limit == engine.limit_mm_per_prompt.end() || limit->second > 0, [] {});
  engine.linked_models = links.folders();
  return folder;
}

void name_processes(Job& job, const EngineOptions& engine) {
  for (int process = 0; const Range ranks : ranks_by_process(engine)) {
    job.set_role(process++, name_of_ranks(ranks));
  }
}

// Whatever is wrong with the flags is for the first process to report, later.
double timeout_in(std::span<const std::string> arguments) {
  try {
    std::vector<std::string> with_model{"--model=any"};
    const std::vector<GivenFlag> given = split_arguments(arguments);
    std::vector<GivenFlag> wanted = split_arguments(with_model);
    std::ranges::copy_if(given, std::back_inserter(wanted), [](const GivenFlag& one) {
      return one.flag->name == "distributed-timeout" || one.flag->name == "config";
    });
    return resolve_flags(wanted).serve.engine.distributed_timeout_seconds;
  } catch (const UsageError&) {
    return EngineOptions().distributed_timeout_seconds;
  }
}

std::string quoted(const std::string& word) {
  const bool plain = !word.empty() && word.find_first_of(" \t\n\"'\\$&|;<>(){}[]*?!#`") == std::string::npos;
  if (plain) return word;
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? "'\\''" : std::string(1, c);
  return text + "'";
}

}  // namespace

std::unique_ptr<Job> join_job(std::span<const std::string> arguments) {
  const std::optional<launcher::Seat> seat = launcher::seat();
  if (!seat) return nullptr;
  launcher::undo_default_binding();
  if (seat->processes == 1) return nullptr;
  auto job = std::make_unique<Job>(fmt::format("{} (commit {})", version(), commit()), timeout_in(arguments));
  return job->members().size() > 1 ? std::move(job) : nullptr;
}

void follow_job(Job& job) {
  const auto configuration = wire::unpack<Configuration>(job.links().take({0, kTopic}, Waiting::kIdle));
  log::configure(configuration.log.level, configuration.log.json);
  name_processes(job, configuration.engine);
  follow_ranks(job, configuration.engine,
               [&](EngineOptions& engine) { return find_files(configuration, job, engine); });
}

std::vector<std::string> hosts_of_job() {
  std::vector<std::string> hosts;
  if (const Job* job = Job::current()) {
    for (const Job::Member& member : job->members()) hosts.push_back(member.host);
  }
  return hosts;
}

void send_configuration(Job& job, const ServeSettings& settings, const ModelFolders& found) {
  if (!job.claim()) throw UsageError("a job's processes serve one engine, and this job has had its own");
  Configuration configuration{.engine = found.options.engine,
                              .log = settings.serve.log,
                              .folder = fs::absolute(found.model),
                              .hub_name = fs::is_directory(settings.serve.model) ? "" : settings.serve.model,
                              .hf_token = settings.hub.token};
  if (!settings.hub.download_dir.empty())
    configuration.download_dir = fs::absolute(settings.hub.download_dir);
  for (auto& [key, folder] : configuration.engine.linked_models) folder = fs::absolute(folder);
  if (SpeculationOptions& draft = configuration.engine.speculation; draft.names_model()) {
    draft.folder = fs::absolute(draft.folder);
    configuration.draft_is_from_hub = !fs::is_directory(draft.model);
  }
  name_processes(job, configuration.engine);
  const wire::Bytes bytes = wire::pack(configuration);
  for (int process = 1; process < std::ssize(job.members()); ++process) {
    job.links().give({process, kTopic}, bytes, Waiting::kForResult);
  }
}

void refuse_node_flags(std::span<const GivenFlag> given) {
  constexpr std::array<std::string_view, 6> kByHand{
      "nnodes", "node-rank", "master-addr", "master-port", "headless", "distributed-executor-backend"};
  constexpr int kMostNodes = 1024;
  int nodes = 1;
  std::string first = "HOST0";
  std::vector<std::string> words;
  for (const GivenFlag& one : given) {
    const Flag& flag = *one.flag;
    const FlagValue value(fmt::format("--{}", flag.name), one.values);
    if (flag.name == "nnodes" && !value.is_none()) nodes = std::max(nodes, value.integer(1, kMostNodes));
    if (flag.name == "node-rank" && !value.is_none())
      nodes = std::max(nodes, value.integer(0, kMostNodes) + 1);
    if (flag.name == "master-addr") first = excerpt(value.text());
    if (std::ranges::count(kByHand, flag.name) > 0) continue;
    if (flag.arity == Flag::Arity::kSwitch) {
      words.push_back(fmt::format("--{}{}", value.text() == "false" ? "no-" : "", flag.name));
      continue;
    }
    if (flag.name != "model") words.push_back(value.source() + one.keys);
    for (const std::string& text : one.values) {
      words.insert(flag.name == "model" ? words.begin() : words.end(), flag.secret ? "***" : quoted(text));
    }
  }
  if (nodes == 1) return;
  std::vector<std::string> hosts{first};
  for (int node = 1; node < nodes; ++node) hosts.push_back(fmt::format("HOST{}", node));
  throw UsageError(
      "--nnodes and --node-rank start each host by hand, and Tenon leaves that to a launcher. Run this once, "
      "with your hosts' names: mpirun -n {} --host {} tenon serve {}",
      nodes, fmt::join(hosts, ","), fmt::join(words, " "));
}

}  // namespace tenon
