#include "plan/processes.h"

#include <algorithm>

#include "backend/gpu/sizing.h"
#include "backend/host/sizing.h"
#include "base/error.h"
#include "graph/description.h"

namespace tenon {
namespace {

// The earlier processes take what is left over.
std::vector<Range> deal(int ranks, int processes) {
  std::vector<Range> shares;
  for (int process = 0, first = 0; process < processes; ++process, first = shares.back().end) {
    shares.push_back({first, first + ranks / processes + (process < ranks % processes ? 1 : 0)});
  }
  return shares;
}

}  // namespace

std::vector<Range> ranks_by_process(const EngineOptions& options) {
  const int processes = std::max(1, static_cast<int>(options.hosts.size()));
  const int decoders = options.decoder_ranks();
  const int ranks = decoders + static_cast<int>(options.mm_encoder_devices.size());
  if (processes > ranks) {
    throw UsageError(
        "the job has {} processes and the model only {} rank{}; start fewer, or raise "
        "--pipeline-parallel-size, --tensor-parallel-size or --data-parallel-size",
        processes, ranks, ranks == 1 ? "" : "s");
  }
  if (ranks == decoders || processes == 1) return deal(ranks, processes);

  const bool beside_gpus =
      options.device != Device::kCpu && options.mm_encoder_devices.front().kind == Device::kCpu;
  if (beside_gpus && decoders % processes == 0) {
    std::vector<Range> shares = deal(decoders, processes);
    shares.back().end = ranks;
    return shares;
  }
  if ((beside_gpus || ranks % processes != 0) && decoders % (processes - 1) == 0) {
    std::vector<Range> shares = deal(decoders, processes - 1);
    shares.push_back({decoders, ranks});
    return shares;
  }
  return deal(ranks, processes);
}

int process_of(std::span<const Range> shares, int rank) {
  return static_cast<int>(std::ranges::upper_bound(shares, rank, {}, &Range::end) - shares.begin());
}

std::string name_of_ranks(Range ranks) {
  return ranks.size() == 1 ? fmt::format("rank {}", ranks.begin)
                           : fmt::format("ranks {}-{}", ranks.begin, ranks.end - 1);
}

Host host_of_process(const EngineOptions& options, const Host& host, int process) {
  if (options.hosts.empty()) return host;
  const auto whole = [&](size_t index) -> const Host& {
    return host.processes.size() == options.hosts.size() ? host.processes[index] : host;
  };
  const std::vector<Range> shares = ranks_by_process(options);
  int on_host = 0;
  int on_cores = 0;
  for (size_t other = 0; other < shares.size(); ++other) {
    if (options.hosts[other] != options.hosts[process]) continue;
    on_host += shares[other].size();
    if (whole(other).processor_set == whole(process).processor_set) on_cores += shares[other].size();
  }
  const int own = shares[process].size();
  const Host& all = whole(process);
  const auto part_of = [&](uint64_t bytes) { return own == on_host ? bytes : bytes / on_host * own; };
  return {.memory_bytes = part_of(all.memory_bytes),
          .cores = std::max(1, all.cores * own / on_cores),
          .available_bytes = part_of(all.available_bytes)};
}

int place_on_host(const EngineOptions& options, int rank) {
  if (options.hosts.empty()) return rank;
  const std::vector<Range> shares = ranks_by_process(options);
  const int process = process_of(shares, rank);
  int place = rank - shares[process].begin;
  for (int other = 0; other < process; ++other) {
    if (options.hosts[other] == options.hosts[process]) place += shares[other].size();
  }
  return place;
}

std::vector<int> cpu_threads_of(const EngineOptions& options, const Host& host,
                                std::span<const DeviceId> devices) {
  std::vector<int> threads(devices.size());
  const std::vector<Range> shares = ranks_by_process(options);
  for (int process = 0; process < std::ssize(shares); ++process) {
    const Range ranks = shares[process];
    const auto cpus = static_cast<int>(
        std::ranges::count(devices.subspan(ranks.begin, ranks.size()), Device::kCpu, &DeviceId::kind));
    const int total = std::max(cpus, options.threads.value_or(host_of_process(options, host, process).cores));
    for (int rank = ranks.begin, cpu = 0; rank < ranks.end; ++rank) {
      if (devices[rank].kind == Device::kCpu) threads[rank] = share_of(total, cpus, cpu++).size();
    }
  }
  return threads;
}

size_t gathered_bytes(const Program& program, const Bounds& bounds) {
  size_t most = 0;
  for (const Op& op : program.ops) {
    const OpDescription description = describe(program, op);
    if (!description.is_collective() || description.taken == kNone) continue;
    const auto [rows, width, element] = program.tensors[description.taken];
    most = std::max(most, sizeof(float) * bounds.rows(rows) * width);
  }
  return most;
}

uint64_t network_bytes(const EngineOptions& options, std::span<const Program> programs, const Bounds& bounds,
                       int rank, Device device) {
  if (options.hosts.size() < 2) return 0;
  const std::vector<Range> shares = ranks_by_process(options);
  const Program& program = programs[rank];
  const Range stage = Range{0, program.seat.ranks} + (rank - program.seat.rank);
  const Range own = stage & shares[process_of(shares, rank)];
  if (device != Device::kCpu) return own != stage ? gpu::kBridgeBytes : 0;
  const uint64_t gathers =
      rank == own.begin && own != stage ? gathered_bytes(programs[stage.begin], bounds) : 0;
  // An encoder's output on its way out, and on its way in.
  const int pieces = (program.features != kNone ? 1 : 0) + (program.reads_features ? 1 : 0);
  return gathers + pieces * bounds.output_bytes();
}

uint64_t sampling_bytes(const Program& program, const RankLayout& layout) {
  const int vocabulary = program.tensors[program.logits].width;
  return sizeof(float) * host::row_stride(vocabulary) * layout.bounds.logit_rows +
         layout.sampler_threads * host::sampler_bytes(vocabulary);
}

}  // namespace tenon
