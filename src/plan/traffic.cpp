#include "plan/traffic.h"

#include <algorithm>
#include <map>

#include "backend/host/tail.h"
#include "graph/description.h"
#include "plan/processes.h"

namespace tenon {
namespace {

// Round figures for a mid-range card on PCIe 4.0 x16. They serve only to say which of the two dominates.
constexpr double kPcieBytesPerSecond = 20e9;
constexpr double kFlopsPerSecond = 50e12;
// The same for an A100, the slowest card with NVLink.
constexpr double kNvLinkBytesPerSecond = 300e9;
constexpr double kNvLinkFlopsPerSecond = 300e12;
// The same for 10 Gb/s Ethernet, and for a server's CPU.
constexpr double kNetworkBytesPerSecond = 1.25e9;
constexpr double kCpuFlopsPerSecond = 1e12;

using Kind = OpDescription::Exchange;

double flops_per_second(const EngineOptions& options) {
  if (options.device == Device::kCpu) return kCpuFlopsPerSecond;
  return options.gpus_have_nvlink ? kNvLinkFlopsPerSecond : kFlopsPerSecond;
}

// What a tensor holds for one token.
uint64_t token_bytes(const Program& program, const Bounds& bounds, TensorId id) {
  const TensorShape shape = program.tensors[id];
  return size_of(bounds.type_of(shape)) * program.rows_per_token(shape.rows) * shape.width;
}

// What an op brings to its rank for one token.
uint64_t received_bytes(const Program& program, const Bounds& bounds, const OpDescription& op) {
  // One rank owns a row, and which does not change the total.
  if (op.taken == kNone || (op.exchange == Kind::kRows && program.seat.rank == 0)) return 0;
  return token_bytes(program, bounds, op.taken) -
         (op.exchange == Kind::kColumns ? token_bytes(program, bounds, op.given) : 0);
}

// A prompt's tokens pass through the body alone.
double body_flops(const Program& program) {
  double flops = 0;
  for (const Op& op : program.body()) flops += 2 * static_cast<double>(describe(program, op).token_cost);
  return flops;
}

// What a rank gives to and takes from one exchange. The ranks of a stage have the same exchanges in order.
struct Exchange {
  bool is_handover = false;  // from the stage before
  bool in_head = false;
  bool skips_prompts = false;  // whether only the rows with logits take part
  bool takes = true;
  uint64_t bytes = 0;  // that it gives, or for a handover takes
};

std::vector<Exchange> exchanges_of(const Program& program, const Bounds& bounds, int tail_begin) {
  std::vector<Exchange> exchanges;
  for (int index = program.body_begin; index < program.draft_begin; ++index) {
    const OpDescription op = describe(program, program.ops[index]);
    if (op.exchange == Kind::kReceive) {
      exchanges.push_back({.is_handover = true, .bytes = token_bytes(program, bounds, op.taken)});
    } else if (op.is_collective()) {
      const bool gives = op.exchange == Kind::kColumns || program.seat.rank == 0;
      exchanges.push_back({.in_head = index >= program.head_begin,
                           .skips_prompts = index >= tail_begin,
                           .takes = op.taken != kNone,
                           .bytes = gives ? token_bytes(program, bounds, op.given) : 0});
    }
  }
  return exchanges;
}

// Follows the exchanges of the decoder's ranks. CPU ranks of one process share what it receives. GPUs gather
// around a ring, as NCCL does between hosts, and each gets its own copy from the stage before.
class Crossings {
 public:
  Crossings(std::span<const Program> programs, const Bounds& bounds, const EngineOptions& options)
      : options_(options), width_(options.tensor_parallel_size) {
    int process = 0;
    for (const Range ranks : ranks_by_process(options)) process_.resize(ranks.end, process++);
    for (int first = 0; first < options.decoder_ranks(); first += width_) {
      std::vector<const Program*> stage;
      for (const Program& program : programs.subspan(first, width_)) stage.push_back(&program);
      for (int seat = 0; const host::Tail& tail : host::find_tails(stage)) {
        const Program& program = *stage[seat++];
        const bool narrows = options.device == Device::kCpu && tail.begin != kNone;
        exchanges_.push_back(exchanges_of(program, bounds, narrows ? tail.begin : program.head_begin));
      }
    }
  }

  const std::string& host_of(int rank) const { return options_.hosts[process_[rank]]; }

  // Calls use(skips_prompts, bytes) for each exchange that brings `rank` something from another host.
  void for_each_arrival(int rank, const auto& use) const {
    const int first = rank - (rank % width_);
    const bool shares = options_.device == Device::kCpu && rank > 0 && process_[rank - 1] == process_[rank];
    if (shares && rank > first) return;
    for (size_t index = 0; index < exchanges_[rank].size(); ++index) {
      const Exchange& exchange = exchanges_[rank][index];
      uint64_t bytes = 0;
      if (exchange.is_handover) {
        if (!shares && host_of(rank - width_) != host_of(rank)) bytes = exchange.bytes;
      } else if (options_.device != Device::kCpu && !exchange.in_head) {
        bytes = around_ring(rank, index);
      } else if (exchange.takes) {
        for (int giver = first; giver < first + width_; ++giver) {
          if (host_of(giver) != host_of(rank)) bytes += exchanges_[giver].at(index).bytes;
        }
      }
      if (bytes > 0) use(exchange.skips_prompts, bytes);
    }
  }

 private:
  // Every other rank's part, each as wide as the widest, comes by way of the rank before.
  uint64_t around_ring(int rank, size_t index) const {
    const int first = rank - (rank % width_);
    if (host_of(rank > first ? rank - 1 : first + width_ - 1) == host_of(rank)) return 0;
    uint64_t widest = 0;
    for (int giver = first; giver < first + width_; ++giver) {
      widest = std::max(widest, exchanges_[giver].at(index).bytes);
    }
    return widest * (width_ - 1);
  }

  const EngineOptions& options_;
  int width_;                 // of a stage
  std::vector<int> process_;  // of each rank
  std::vector<std::vector<Exchange>> exchanges_;
};

}  // namespace

PlanReport::Traffic traffic_of(std::span<const Program> programs, const Bounds& bounds,
                               const EngineOptions& options) {
  PlanReport::Traffic traffic;
  for (const Program& program : programs) {
    uint64_t body_bytes = 0;
    for (int index = program.body_begin; index < program.draft_begin; ++index) {
      const uint64_t bytes = received_bytes(program, bounds, describe(program, program.ops[index]));
      traffic.bytes += bytes;
      if (index < program.head_begin) body_bytes += bytes;
    }
    if (options.device == Device::kCpu) continue;
    traffic.pcie_seconds =
        std::max(traffic.pcie_seconds, static_cast<double>(body_bytes) / kPcieBytesPerSecond);

    traffic.compute_seconds =
        std::max(traffic.compute_seconds, body_flops(program) / flops_per_second(options));
  }
  if (options.gpus_have_nvlink)
    traffic.nvlink_seconds = traffic.pcie_seconds * kPcieBytesPerSecond / kNvLinkBytesPerSecond;
  return traffic;
}

std::optional<PlanReport::Network> network_of(std::span<const Program> programs, const Bounds& bounds,
                                              const EngineOptions& options) {
  const std::vector<std::string>& hosts = options.hosts;
  if (std::ranges::adjacent_find(hosts, std::not_equal_to()) == hosts.end()) return std::nullopt;
  const bool on_cpu = options.device == Device::kCpu;
  const Crossings crossings(programs, bounds, options);
  PlanReport::Network network;
  std::map<std::string, uint64_t> prompt_bytes_by_host;
  std::map<std::string, double> flops_by_host;
  for (int rank = 0; rank < options.decoder_ranks(); ++rank) {
    const Program& program = programs[rank];
    int exchanges = 0;
    crossings.for_each_arrival(rank, [&](bool skips_prompts, uint64_t bytes) {
      ++exchanges;
      network.generated_bytes += bytes;
      if (!skips_prompts) prompt_bytes_by_host[crossings.host_of(rank)] += bytes;
    });
    // A GPU samples the token itself. From a CPU, the logits go to the first process.
    if (on_cpu && program.logits != kNone && crossings.host_of(rank) != hosts.front()) {
      network.generated_bytes += sizeof(float) * program.tensors[program.logits].width;
    }
    network.exchanges = std::max(network.exchanges, exchanges);
    // A host's CPU ranks share its processor.
    double& flops = flops_by_host[crossings.host_of(rank)];
    flops = body_flops(program) + (on_cpu ? flops : 0);
    const double seconds = flops / flops_per_second(options);
    network.compute_seconds = std::max(network.compute_seconds, seconds);
  }
  for (const auto& [host, bytes] : prompt_bytes_by_host) {
    network.prompt_bytes += bytes;
    network.seconds = std::max(network.seconds, static_cast<double>(bytes) / kNetworkBytesPerSecond);
  }
  // A token goes to one replica.
  const int replicas = options.data_parallel_size;
  network.prompt_bytes /= replicas;
  network.generated_bytes /= replicas;
  network.seconds /= replicas;
  network.compute_seconds /= replicas;
  return network;
}

}  // namespace tenon
