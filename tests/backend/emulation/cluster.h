#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "barriers.h"
#include "copies.h"
#include "failure.h"
#include "hardware.h"
#include "memory.h"
#include "races.h"
#include "warpgroup.h"

// The instructions take most of the time, and are several times faster in wide vectors.
#if defined(__x86_64__) && !defined(__clang__)
#define TENON_VECTORISED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define TENON_VECTORISED [[gnu::flatten]]
#endif

// The blocks that run together, and all that the instructions know of them. Without a cluster dimension, a
// cluster is one block.
namespace tenon::emulation {

constexpr size_t kStackBytes = 128 << 10;
constexpr int kNamedBarriers = 16;

struct Cluster;

struct Warp {
  struct Wait {
    const Barrier* barrier;
    int parity;
  };

  Agent agent(Role role) const { return static_cast<Agent>(first_agent + role); }
  Moment now(Role role) const { return {agent(role), time}; }

  void tick() {
    ++time;
    clock.learn(now(kWrites));
    clock.learn(now(kReads));
  }

  void release_to(Clock& other) {
    other.learn(clock);
    tick();
  }

  Block* block = nullptr;
  int number = 0;  // in its block
  std::span<Thread> lanes;

  // Lanes that are in neither mask have returned, or are at an instruction that needs the whole warp.
  uint32_t ready = 0;
  uint32_t waiting = 0;
  std::array<Wait, kLanes> waits{};
  // Of an instruction that all lanes have begun, and that needs other warps.
  const Thread* held = nullptr;
  bool has_returned = false;
  // What the first lanes at an instruction gave it, while other warps run.
  std::unique_ptr<WarpRegisters> operands;

  int registers = 0;  // for each thread
  int wanted_registers = 0;

  Agent first_agent = 0;
  uint32_t time = 0;
  Clock clock;
};

// A barrier of whole warps: __syncthreads(), a named one, or the cluster's.
struct Meeting {
  std::vector<Warp*> arrived;
  std::vector<Warp*> waiting;
  size_t count = 0;  // of warps, for a named one
  Clock clock;
};

struct Block {
  // Dies unless the bytes are within shared memory. The address may be that of the same place in another
  // block.
  size_t offset_of(const char* what, uint32_t address, size_t bytes, size_t alignment) const {
    const size_t offset = size_t{address % (1 << kRankShift)} - kSharedBase;
    if (offset >= shared_bytes || bytes > shared_bytes - offset || address % alignment != 0) {
      die("%s at offset %td of %zu bytes of shared memory is %s", what, static_cast<ptrdiff_t>(offset),
          shared_bytes, address % alignment != 0 ? "misaligned" : "out of range");
    }
    return offset;
  }

  Cluster* cluster = nullptr;
  int rank = 0;
  Index index;
  size_t size = 0;  // in threads
  std::array<Thread, kMaxThreads> threads;
  std::vector<Mapping> stacks;
  std::vector<Warp> warps;
  size_t running_warps = 0;

  Mapping shared_pages{most_shared_bytes()};
  unsigned char* shared = nullptr;
  size_t shared_bytes = 0;
  std::vector<PieceHistory> history;

  std::array<Meeting, kNamedBarriers> meetings;
  std::deque<Barrier> barriers;
  std::vector<Barrier*> barrier_at;  // for each eight bytes
  std::array<AsyncCopies, kMaxThreads> copies;
  std::vector<Store> stores;
  std::array<std::unique_ptr<Warpgroup>, kMaxThreads / kLanes / kGroupWarps> warpgroups;
  int spare_registers = 0;
  Clock visits;  // by other blocks
  bool has_waited = false;
  bool has_launched_dependents = false;
};

struct AgentName {
  const char* what;
  size_t number;
  int rank;
};

// Made once for a grid, and started again for each of its clusters.
struct Cluster {
  Cluster(const Kernel& launched, const Memory& reachable, Random& chance);
  ~Cluster();
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  void start(uint64_t number);
  // To its end, or if it is ahead as far as it can.
  void run();

  // Clocks and histories are kept from the first access that is reported, or the first of Hopper's
  // instructions. Other kernels do not pay for them.
  void watch();
  Agent add_agent(AgentName name);
  bool is_warp(Agent agent) const { return agent <= kRoles * warps.size(); }
  std::string describe(Agent agent) const;

  const Kernel& kernel;
  const Memory& memory;
  Random& random;
  std::vector<std::unique_ptr<Block>> blocks;
  std::vector<Warp*> warps;

  uint64_t position = 0;  // in the grid
  size_t running_warps = 0;
  Meeting meeting;
  bool is_watched = false;
  std::vector<AgentName> agents;  // those after the warps
  // Whether the kernel before has yet to run.
  bool is_ahead = false;
  EarlyReads early_reads;

  // These last for the whole grid. Once a planted fault has lost a copy, threads give up on their barriers,
  // and the races that follow are not their mistakes.
  GlobalWrites global_writes;
  bool has_lost_copy = false;
};

[[gnu::visibility("hidden")]] extern Warp* running_warp;

// The running warp, for an instruction that needs sm_90 or later.
inline Warp& hopper_warp() {
  Cluster& cluster = *running_warp->block->cluster;
  if (!cluster.is_watched || capability() < 90) {
    if (capability() < 90) die("this instruction needs sm_90");
    cluster.watch();
  }
  return *running_warp;
}

inline void require_sm_90a(const char* what) {
  if (capability() != 90) die("%s needs sm_90a", what);
}

inline size_t shared_offset(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(running.shared);
}

// Of a piece of the running block's.
inline void check_shared(const char* instruction, const void* address) {
  const size_t offset = shared_offset(address);
  const bool is_within = offset < running.shared_bytes && offset + 16 <= running.shared_bytes;
  if (is_within && offset % 16 == 0) return;
  die("%s at offset %td of %zu bytes of shared memory is %s", instruction, static_cast<ptrdiff_t>(offset),
      running.shared_bytes, is_within ? "misaligned" : "out of range");
}

// The block that an address lies in, which must be the running one.
inline Block& own_block(uint32_t address) {
  Block& block = *running_warp->block;
  if (static_cast<int>(address >> kRankShift) != block.rank) {
    die("the address %#x is not in this block's shared memory", address);
  }
  return block;
}

// Here it may be any that is sure to have started, and has not ended.
Block& reach_block(uint32_t address);
// And it must not end before it knows that the running warp's access is over.
Block& visit_block(uint32_t address, Role role);

// Runs the warp until it needs another. False if it could do nothing. With `times_out`, its failed waits at
// barriers return.
bool take_turn(Warp& warp, bool times_out);
std::string describe_stop(const Warp& warp);

}  // namespace tenon::emulation
