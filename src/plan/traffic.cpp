#include "plan/traffic.h"

#include <algorithm>
#include <map>

#include "plan/processes.h"

namespace tenon {
namespace {

// Round figures for a mid-range card on PCIe 4.0 x16. They serve only to say which of the two dominates.
constexpr double kPcieBytesPerSecond = 20e9;
constexpr double kFlopsPerSecond = 50e12;
// The same for 10 Gb/s Ethernet, and for a server's CPU.
constexpr double kNetworkBytesPerSecond = 1.25e9;
constexpr double kCpuFlopsPerSecond = 1e12;

// The floats of a row that an op brings to its rank.
int received_width(const Program& program, const Op& op) {
  const auto width = [&](TensorId id) { return program.tensors[id].width; };
  if (const auto* gather = std::get_if<op::Gather>(&op)) {
    return gather->out == kNone ? 0 : width(gather->out) - width(gather->in);
  }
  if (const auto* receive = std::get_if<op::Receive>(&op)) return width(receive->out);
  // One rank owns the row, and which does not change the total.
  const auto* embed = std::get_if<op::Embed>(&op);
  return embed != nullptr && program.seat.rank > 0 ? width(embed->out) : 0;
}

// A prompt's tokens pass through the body alone.
double body_flops(const Program& program) {
  double flops = 0;
  for (int index = program.body_begin; index < program.head_begin; ++index) {
    const auto* linear = std::get_if<op::Linear>(&program.ops[index]);
    if (linear == nullptr || program.tensors[linear->in].rows == Rows::kFeatures) continue;
    const Weight& weight = program.weights[linear->weight];
    flops += 2.0 * weight.channels() * weight.inputs;
  }
  return flops;
}

// What a rank gives to and takes from one exchange. The ranks of a stage have the same exchanges in order.
struct Exchange {
  bool is_handover = false;  // from the stage before
  bool in_head = false;
  bool takes = true;
  uint64_t bytes = 0;  // that it gives, or for a handover takes
};

std::vector<Exchange> exchanges_of(const Program& program, const Bounds& bounds) {
  std::vector<Exchange> exchanges;
  for (int index = program.body_begin; index < std::ssize(program.ops); ++index) {
    const Op& op = program.ops[index];
    const bool in_head = index >= program.head_begin;
    const auto bytes_of = [&](TensorId id) -> uint64_t {
      return bounds.element_bytes(in_head ? Rows::kLogits : Rows::kTokens) * program.tensors[id].width;
    };
    if (const auto* gather = std::get_if<op::Gather>(&op)) {
      exchanges.push_back({.in_head = in_head, .takes = gather->out != kNone, .bytes = bytes_of(gather->in)});
    } else if (const auto* receive = std::get_if<op::Receive>(&op)) {
      exchanges.push_back({.is_handover = true, .bytes = bytes_of(receive->out)});
    } else if (const auto* embed = std::get_if<op::Embed>(&op)) {
      exchanges.push_back({.bytes = program.seat.rank == 0 ? bytes_of(embed->out) : 0});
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
    for (const Program& program :
         programs.first(static_cast<size_t>(width_) * options.pipeline_parallel_size)) {
      exchanges_.push_back(exchanges_of(program, bounds));
    }
  }

  const std::string& host_of(int rank) const { return options_.hosts[process_[rank]]; }

  // Calls use(in_head, bytes) for each exchange that brings `rank` something from another host.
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
      if (bytes > 0) use(exchange.in_head, bytes);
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

PlanReport::Traffic traffic_of(std::span<const Program> programs, const Bounds& bounds, Device device) {
  PlanReport::Traffic traffic;
  for (const Program& program : programs) {
    uint64_t body_bytes = 0;
    for (int index = program.body_begin; index < std::ssize(program.ops); ++index) {
      const Op& op = program.ops[index];
      const Rows rows = index < program.head_begin ? Rows::kTokens : Rows::kLogits;
      const uint64_t bytes = bounds.element_bytes(rows) * received_width(program, op);
      traffic.bytes += bytes;
      if (rows == Rows::kTokens) body_bytes += bytes;
    }
    if (device == Device::kCpu) continue;
    traffic.pcie_seconds =
        std::max(traffic.pcie_seconds, static_cast<double>(body_bytes) / kPcieBytesPerSecond);
    traffic.compute_seconds = std::max(traffic.compute_seconds, body_flops(program) / kFlopsPerSecond);
  }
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
  for (int rank = 0; rank < options.tensor_parallel_size * options.pipeline_parallel_size; ++rank) {
    const Program& program = programs[rank];
    int exchanges = 0;
    crossings.for_each_arrival(rank, [&](bool in_head, uint64_t bytes) {
      ++exchanges;
      network.generated_bytes += bytes;
      if (!in_head) prompt_bytes_by_host[crossings.host_of(rank)] += bytes;
    });
    // A GPU samples the token itself. From a CPU, the logits go to the first process.
    if (on_cpu && program.logits != kNone && crossings.host_of(rank) != hosts.front()) {
      network.generated_bytes += sizeof(float) * program.tensors[program.logits].width;
    }
    network.exchanges = std::max(network.exchanges, exchanges);
    // A host's CPU ranks share its processor.
    double& flops = flops_by_host[crossings.host_of(rank)];
    flops = body_flops(program) + (on_cpu ? flops : 0);
    const double seconds = flops / (on_cpu ? kCpuFlopsPerSecond : kFlopsPerSecond);
    network.compute_seconds = std::max(network.compute_seconds, seconds);
  }
  for (const auto& [host, bytes] : prompt_bytes_by_host) {
    network.prompt_bytes += bytes;
    network.seconds = std::max(network.seconds, static_cast<double>(bytes) / kNetworkBytesPerSecond);
  }
  return network;
}

}  // namespace tenon
