#include "ranks/gpu_memory.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "backend/gpu/plugin.h"
#include "backend/gpu/resources.h"
#include "backend/gpu/sizing.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"

namespace tenon {
namespace {

// The driver's context has already taken its part of the reserve, and cannot be told from other processes'
// memory. This part must still be free, for graphs.
constexpr uint64_t kReserveToCome = 4;

}  // namespace

GpuMemory::GpuMemory(gpu::Runtime& runtime, const Plan& plan, const EngineOptions& options, Range held)
    : runtime_(runtime), first_rank_(held.begin) {
  std::vector<uint64_t> offsets;
  for (size_t rank = held.begin; offsets.size() < plan.ranks_in(held).size(); ++rank) {
    const DeviceId device = plan.ranks[rank].device;
    if (device.kind == Device::kCpu) break;
    Card& card = cards_[device.index];
    offsets.push_back(round_up(card.bytes, gpu::kAlignment));
    card.bytes = offsets.back() + plan.ranks[rank].layout.total_bytes();
    card.reserve_bytes += plan.report.ranks[plan.in_report().begin + rank].reserve_bytes;
  }
  for (auto& [device, card] : cards_) {
    runtime.prepare(device);
    if (const char* failure = runtime.failure()) {
      throw UsageError("GPU {} cannot be used: {}. Give --device cpu to do without it", device, failure);
    }
  }
  // NCCL's variable, which those whose links hang have set already.
  const char* disabled = std::getenv("NCCL_P2P_DISABLE");
  peer_access_ = cards_.size() == 1 || disabled == nullptr || std::string_view(disabled) != "1";
  for (auto& [device, card] : cards_) {
    for (const auto& [peer, other] : cards_)
      peer_access_ = peer_access_ && runtime.enable_peer_access(device, peer);
  }
  for (auto& [device, card] : cards_) allocate(device, card, options);
  if (cards_.size() > 1) {
    peer_access_ = peer_access_ && peers_deliver();
    log::debug("The GPUs exchange {}", peer_access_ ? "directly" : "through the host");
  }
  for (size_t rank = 0; rank < offsets.size(); ++rank) {
    ranks_.push_back(cards_.at(plan.ranks[held.begin + rank].device.index).memory.get() + offsets[rank]);
  }
}

// Behind some IOMMUs the driver offers peer access, and what is read is not what is there.
bool GpuMemory::peers_deliver() const {
  constexpr int kHalves = gpu::kAlignment / sizeof(gpu::Half);
  const gpu::Pinned pinned(runtime_, 2 * gpu::kAlignment);
  const std::span sent(pinned.as<gpu::Half>(), kHalves);
  const std::span read(sent.data() + kHalves, kHalves);
  std::map<int, gpu::Lane> lanes;
  for (const auto& [device, card] : cards_) lanes.try_emplace(device, runtime_, device);
  for (const auto& [peer, card] : cards_) {
    auto* there = reinterpret_cast<gpu::Half*>(card.memory.get());
    for (int i = 0; i < kHalves; ++i) sent[i] = static_cast<gpu::Half>(random_at(peer, i));
    lanes.at(peer).transfer(there, sent.data(), sent.size_bytes());
    lanes.at(peer).finish();
    for (const auto& [device, lane] : lanes) {
      std::ranges::fill(read, 0);
      lane.launch(
          gpu::Copy{.sources = {{{there}, kHalves}}, .source_count = 1, .rows = 1, .to = {read.data()}});
      lane.finish();
      if (std::ranges::equal(sent, read)) continue;
      log::warning("GPU {} misreads the memory of GPU {}, so exchanges go through the host", device, peer);
      return false;
    }
  }
  return true;
}

void GpuMemory::allocate(int device, Card& card, const EngineOptions& options) {
  const uint64_t to_come = card.reserve_bytes / kReserveToCome;
  card.free_before = runtime_.free_bytes(device);
  if (card.bytes + to_come <= card.free_before) {
    card.memory = {static_cast<std::byte*>(runtime_.allocate(device, card.bytes)), {&runtime_, device}};
  }
  const gpu::DeviceFacts facts = runtime_.facts(device);
  gpu::check(runtime_);
  if (card.memory) return;

  const std::string need =
      fmt::format("the plan needs {} on GPU {} ({})", format_bytes(card.bytes + to_come), device, facts.name);
  if (card.bytes + to_come > facts.total_bytes) {
    throw UsageError("{}, which has {} in all; leave out --gpu and --device-memory", need,
                     format_bytes(facts.total_bytes));
  }
  // The plan grows in proportion to the utilization, unless the cache's size was given.
  const double room = static_cast<double>(card.free_before + card.reserve_bytes - to_come);
  const double utilization = std::floor(100 * std::min(room / static_cast<double>(facts.total_bytes),
                                                       options.gpu_memory_utilization - 0.005)) /
                             100;
  const std::string smaller_plan =
      options.kv_cache_memory_bytes || options.num_gpu_blocks_override
          ? "ask for a smaller KV cache"
          : fmt::format("plan for what is free with --gpu-memory-utilization {:.2f}", utilization);
  throw UsageError(
      "{}, and only {} of its {} is free: the driver and other processes hold the rest. Stop those "
      "(nvidia-smi lists them), or {}",
      need, format_bytes(card.free_before), format_bytes(facts.total_bytes), smaller_plan);
}

void GpuMemory::check_reserve() const {
  for (const auto& [device, card] : cards_) {
    const uint64_t free = runtime_.free_bytes(device);
    const uint64_t taken = card.free_before - std::min(card.free_before, free + card.bytes);
    if (taken > card.reserve_bytes) {
      log::warning("GPU {} lost {} beyond the plan during start-up, and the reserve is {}; {} is still free",
                   device, format_bytes(taken), format_bytes(card.reserve_bytes), format_bytes(free));
    }
  }
  gpu::check(runtime_);
}

}  // namespace tenon
