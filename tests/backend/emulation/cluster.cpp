// A cluster's life, the order of its warps, and its blocks' access to one another.

#include "cluster.h"

#include "hopper.h"
#include "layouts.h"

namespace tenon::emulation {
namespace {

constexpr uint64_t kTickNanoseconds = 1 << 20;
// Times that a cluster may stand still. Threads need longer to give up on a copy that was lost on purpose.
constexpr int kMostStalls = 100;
constexpr int kMostStallsAfterLoss = 100'000;

uint64_t timer = 0;

// What every launch uses again. Never destroyed: other static objects may call CUDA as they are.
struct Spares {
  std::vector<std::unique_ptr<Block>> blocks;
  std::vector<Mapping> stacks;
};

Spares& spares() {
  static auto* const kept = new Spares;
  return *kept;
}

template <typename Item, typename Make>
Item take(std::vector<Item>& items, const Make& make) {
  if (items.empty()) return make();
  Item item = std::move(items.back());
  items.pop_back();
  return item;
}

Index index_in(dim3 size, uint64_t position) {
  return {static_cast<unsigned>(position % size.x), static_cast<unsigned>(position / size.x % size.y),
          static_cast<unsigned>(position / size.x / size.y)};
}

void run_thread() {
  running_warp->block->cluster->kernel.run_thread();
  // Copies that nothing waited for still read their sources.
  commit_async_copies();
  land_async_copies(0);
  stop_at(Stop::kExit);
}

void furnish(Block& block, const Kernel& kernel) {
  block.size = size_t{kernel.block.x} * kernel.block.y * kernel.block.z;
  block.shared_bytes = kernel.shared_bytes;
  block.shared =
      reinterpret_cast<unsigned char*>(block.shared_pages.end()) - round_up(kernel.shared_bytes, 16);
  block.warps.resize((block.size + kLanes - 1) / kLanes);
  for (size_t i = 0; i < block.size; ++i) {
    Thread& thread = block.threads[i];
    thread.index = index_in(kernel.block, i);
    thread.lane = static_cast<uint8_t>(i % kLanes);
    block.stacks.push_back(take(spares().stacks, [] { return Mapping(kStackBytes + kLanes * 2048); }));
    // Staggered, or the tops of all the stacks would compete for the same cache sets.
    thread.stack_top = block.stacks.back().end() - i % kLanes * 1152;
    if (thread.lane != 0) continue;
    Warp& warp = block.warps[i / kLanes];
    warp.block = &block;
    warp.number = static_cast<int>(i / kLanes);
    warp.lanes = {&thread, std::min<size_t>(kLanes, block.size - i)};
  }
}

void restart(Block& block) {
  poison(block.shared, block.shared_bytes);
  for (Thread& thread : std::span(block.threads).first(block.size)) {
    thread.fiber = make_fiber(thread.stack_top, run_thread);
  }
  // The compiler gives a kernel that moves registers between its warps as many as fit.
  const int registers = std::min(kRegisterFile / static_cast<int>(block.warps.size() * kLanes) / 8 * 8, 256);
  for (Warp& warp : block.warps) {
    warp.ready = ~0U >> (kLanes - warp.lanes.size());
    warp.has_returned = false;
    warp.registers = registers;
  }
  block.running_warps = block.warps.size();
  block.spare_registers = 0;
  block.has_waited = block.has_launched_dependents = false;
}

// Of what only a watched cluster uses.
void clean_up(Block& block) {
  for (Meeting& meeting : block.meetings) meeting = {};
  block.barriers.clear();
  block.stores.clear();
  for (auto& group : block.warpgroups) group = nullptr;
  block.visits.clear();
}

// Those that take a turn whenever they can: none, one warp, or one block's.
std::span<Warp> choose_favourites(Cluster& cluster) {
  const std::span<Warp> warps = cluster.blocks[cluster.random() % cluster.blocks.size()]->warps;
  const uint64_t mood = cluster.random() % 4;
  if (mood == 0) return warps.subspan(cluster.random() % warps.size(), 1);
  return mood == 1 && cluster.blocks.size() > 1 ? warps : std::span<Warp>();
}

bool take_turns(std::span<Warp> warps) {
  bool has_moved = false;
  for (Warp& warp : warps) has_moved |= take_turn(warp, false);
  return has_moved;
}

[[noreturn]] void die_deadlocked(const Cluster& cluster) {
  std::string stops;
  for (const Warp* warp : cluster.warps) {
    if (warp->has_returned) continue;
    stops += "\n  warp " + std::to_string(warp->number) + " of block " + std::to_string(warp->block->rank) +
             ' ' + describe_stop(*warp);
  }
  die("deadlock:%s", stops.c_str());
}

}  // namespace

Cluster::Cluster(const Kernel& launched, const Memory& reachable, Random& chance)
    : kernel(launched), memory(reachable), random(chance) {
  for (unsigned rank = 0; rank < kernel.cluster.value_or(1).x; ++rank) {
    Block& block = *blocks.emplace_back(take(spares().blocks, [] { return std::make_unique<Block>(); }));
    block.cluster = this;
    block.rank = static_cast<int>(rank);
    furnish(block, kernel);
    for (Warp& warp : block.warps) {
      warp.first_agent = static_cast<Agent>(kKernelAhead + 1 + kRoles * warps.size());
      warps.push_back(&warp);
    }
  }
}

Cluster::~Cluster() {
  for (std::unique_ptr<Block>& block : blocks) {
    std::move(block->stacks.rbegin(), block->stacks.rend(), std::back_inserter(spares().stacks));
    block->stacks.clear();
    spares().blocks.push_back(std::move(block));
  }
}

void Cluster::start(uint64_t number) {
  position = number;
  running_warps = warps.size();
  for (const auto& block : blocks) {
    block->index = index_in(kernel.grid, number * blocks.size() + block->rank);
    restart(*block);
  }
}

void Cluster::run() {
  running.grid_size = {kernel.grid.x, kernel.grid.y, kernel.grid.z};
  running.block_size = {kernel.block.x, kernel.block.y, kernel.block.z};
  running.shared_bytes = kernel.shared_bytes;
  running.block = blocks[0]->index;
  if (!is_ahead) early_reads.check_and_forget();
  const std::span<Warp> favourites = choose_favourites(*this);
  std::vector<Warp*> order = warps;
  int stalls = 0;
  for (bool times_out = false; running_warps > 0;) {
    bool has_moved = false;
    std::ranges::shuffle(order, random);
    for (Warp* warp : order) {
      while (take_turns(favourites)) has_moved = true;
      has_moved |= take_turn(*warp, times_out);
    }
    if (!has_moved && is_ahead) return;
    if (!has_moved && (times_out || ++stalls > (has_lost_copy ? kMostStallsAfterLoss : kMostStalls))) {
      die_deadlocked(*this);
    }
    times_out = !has_moved;
    if (times_out) timer += kTickNanoseconds;
  }
  if (!std::exchange(is_watched, false)) return;
  for (const auto& block : blocks) clean_up(*block);
}

void Cluster::watch() {
  is_watched = true;
  agents.clear();
  for (const auto& block : blocks) {
    block->history.assign(round_up(block->shared_bytes, kPieceBytes) / kPieceBytes, {});
    block->barrier_at.assign(block->shared_bytes / 8, nullptr);
    for (Warp& warp : block->warps) {
      warp.clock.clear();
      warp.time = 0;
      warp.tick();
      // Barriers before now were not followed, and may have told it.
      if (block->has_waited) warp.clock.learn({kKernelAhead, 1});
    }
  }
}

Agent Cluster::add_agent(AgentName name) {
  agents.push_back(name);
  return static_cast<Agent>(kRoles * warps.size() + agents.size());
}

std::string Cluster::describe(Agent agent) const {
  const auto name_of = [](const Warp& warp) {
    return AgentName{"warp", static_cast<size_t>(warp.number), warp.block->rank};
  };
  const AgentName name =
      is_warp(agent) ? name_of(*warps[(agent - 1) / kRoles]) : agents[agent - 1 - kRoles * warps.size()];
  return name.what + (' ' + std::to_string(name.number)) + " of block " + std::to_string(name.rank);
}

uint64_t read_timer() { return timer; }

void allow_dependents() { running_warp->block->has_launched_dependents = true; }

void await_prerequisites() {
  Warp& warp = *running_warp;
  const Cluster& cluster = *warp.block->cluster;
  if (cluster.is_ahead) stop_at(Stop::kPrerequisites);
  warp.block->has_waited = true;
  if (cluster.is_watched) warp.clock.learn({kKernelAhead, 1});
}

uint32_t map_to_block(uint32_t address, int rank) {
  const Cluster& cluster = *hopper_warp().block->cluster;
  if (rank < 0 || rank >= std::ssize(cluster.blocks)) {
    die("a cluster of %zu blocks has no block %d", cluster.blocks.size(), rank);
  }
  return address % (1 << kRankShift) | rank << kRankShift;
}

Block& reach_block(uint32_t address) {
  const Warp& warp = *running_warp;
  const Cluster& cluster = *warp.block->cluster;
  if (address >> kRankShift >= cluster.blocks.size()) die("the address %#x is not in the cluster", address);
  Block& block = *cluster.blocks[address >> kRankShift];
  const auto is_known = [&](const Warp& other) { return warp.clock.knows({other.agent(kWrites), 1}); };
  if (std::ranges::none_of(block.warps, is_known)) {
    die("an access to block %d of the cluster, which may not have started", block.rank);
  }
  if (block.running_warps == 0 && !cluster.has_lost_copy) {
    die("an access to block %d of the cluster, which has ended", block.rank);
  }
  return block;
}

Block& visit_block(uint32_t address, Role role) {
  Block& block = reach_block(address);
  if (&block != running_warp->block) block.visits.learn(running_warp->now(role));
  return block;
}

void read_from_cluster(void* to, uint32_t address) {
  const Warp& warp = hopper_warp();
  Block& block = visit_block(address, kReads);
  const size_t offset = block.offset_of("load_from_cluster", address, kPieceBytes, kPieceBytes);
  note_read(block, offset, kPieceBytes, {"load_from_cluster", warp.clock, warp.now(kReads)});
  std::memcpy(to, block.shared + offset, kPieceBytes);
}

}  // namespace tenon::emulation
