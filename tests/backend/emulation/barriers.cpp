#include "barriers.h"

#include "cluster.h"
#include "hopper.h"

namespace tenon::emulation {
namespace {

constexpr int kMostCount = (1 << 20) - 1;
constexpr size_t kBarrierBytes = 8;

Barrier& find(Block& block, uint32_t address, bool needs_fence) {
  const size_t offset = block.offset_of("a barrier", address, kBarrierBytes, kBarrierBytes);
  Barrier* barrier = block.barrier_at[offset / kBarrierBytes];
  if (barrier == nullptr) die("the barrier at offset %zu is used before it is initialised", offset);
  const Clock& clock = running_warp->clock;
  if (!clock.knows(barrier->made)) {
    die("the barrier at offset %zu is used by another warp, with no barrier since it was initialised",
        offset);
  }
  if (needs_fence && (barrier->published.time == 0 || !clock.knows(barrier->published))) {
    die("the barrier at offset %zu is used by the copy engine or another block before fence_barrier_init",
        offset);
  }
  return *barrier;
}

void end_phase(Barrier& barrier) {
  barrier.released = barrier.arrived;
  barrier.released.learn({barrier.agent, ++barrier.phase});
  barrier.is_awaited = false;
  barrier.missing = barrier.arrivals;
  barrier.expected_bytes = barrier.issued_bytes = 0;
}

void check_bytes(const Barrier& barrier) {
  if (barrier.missing > 0 || barrier.issued_bytes <= barrier.expected_bytes) return;
  if (running_warp->block->cluster->has_lost_copy) return;
  die("loads bring more bytes than are expected by %s", barrier.describe().c_str());
}

void arrive(Barrier& barrier, int bytes) {
  Warp& warp = *running_warp;
  if (bytes < 0 || barrier.expected_bytes + bytes > kMostCount)
    die("a barrier cannot expect %d bytes", bytes);
  // The ISA wants a successful wait for each phase before any arrival in the next.
  if (barrier.missing == 0 || !barrier.is_awaited) {
    if (warp.block->cluster->has_lost_copy) return;
    die("too many arrivals, or none has waited for the last phase, at %s", barrier.describe().c_str());
  }
  warp.release_to(barrier.arrived);
  --barrier.missing;
  barrier.expected_bytes += bytes;
  check_bytes(barrier);
  if (barrier.is_due() && barrier.loads.empty()) end_phase(barrier);
}

}  // namespace

std::string Barrier::describe() const {
  using std::to_string;
  return "the barrier at offset " + to_string(offset) + " (phase " + to_string(phase) + ", " +
         to_string(arrivals - missing) + " of " + to_string(arrivals) + " arrivals, " +
         to_string(issued_bytes) + " of " + to_string(expected_bytes) + " bytes)";
}

void init_barrier(uint32_t address, int arrivals) {
  Warp& warp = hopper_warp();
  Block& block = own_block(address);
  const size_t offset = block.offset_of("a barrier", address, kBarrierBytes, kBarrierBytes);
  if (arrivals < 1 || arrivals > kMostCount) die("a barrier cannot count %d arrivals", arrivals);
  note_write(block, offset, kBarrierBytes, {"barrier_init", warp.clock, {kBarrierOwner, 1}});
  const Agent agent = block.cluster->add_agent({"a load for the barrier at offset", offset, block.rank});
  block.barrier_at[offset / kBarrierBytes] = &block.barriers.emplace_back(Barrier{.offset = offset,
                                                                                  .arrivals = arrivals,
                                                                                  .agent = agent,
                                                                                  .maker = running.thread,
                                                                                  .made = warp.now(kWrites),
                                                                                  .missing = arrivals});
}

void publish_barriers() {
  Warp& warp = hopper_warp();
  for (Barrier& barrier : warp.block->barriers) {
    if (barrier.maker == running.thread && barrier.published.time == 0) barrier.published = warp.now(kWrites);
  }
}

void arrive_at_barrier(uint32_t address, int expected_bytes) {
  hopper_warp();
  arrive(find(own_block(address), address, false), expected_bytes);
}

void arrive_in_cluster(uint32_t address) {
  const Warp& warp = hopper_warp();
  Block& block = visit_block(address, kWrites);
  arrive(find(block, address, &block != warp.block), 0);
}

bool try_barrier(uint32_t address, int parity) {
  Warp& warp = hopper_warp();
  Barrier& barrier = find(own_block(address), address, false);
  if (parity != 0 && parity != 1) die("a phase's parity is %d", parity);
  if (!barrier.lets_pass(parity)) {
    warp.waits[running.thread->lane] = {&barrier, parity};
    stop_at(Stop::kBarrierWait);
    if (!barrier.lets_pass(parity)) return false;
  }
  if (barrier.is_due()) {
    for (const Box& box : barrier.loads) land(*warp.block, box);
    barrier.loads.clear();
    end_phase(barrier);
  }
  barrier.is_awaited = true;
  if (!warp.clock.knows({barrier.agent, barrier.phase})) warp.clock.learn(barrier.released);
  return true;
}

Barrier& barrier_for_load(Block& block, uint32_t address) { return find(block, address, true); }

void add_load(Barrier& barrier, const Box& box) {
  barrier.loads.push_back(box);
  barrier.issued_bytes += box.map.box_bytes();
  check_bytes(barrier);
}

}  // namespace tenon::emulation
