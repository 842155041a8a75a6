// A warp's turn: its lanes run one after another, and where they meet, the instruction is carried out.

#include "cluster.h"
#include "hopper.h"

namespace tenon::emulation {

constinit Running running;
constinit Warp* running_warp = nullptr;

namespace {

constinit Thread scheduler;

bool is_wait(Stop stop) { return stop == Stop::kBarrierWait || stop == Stop::kPrerequisites; }

// Barriers that need only the lanes which have not returned.
bool excuses_returned_lanes(Stop stop) {
  return stop == Stop::kNamedBarrier || stop == Stop::kNamedArrival || stop == Stop::kClusterBarrier;
}

std::string describe_stop(const Thread& thread) {
  const std::string line = " on line " + std::to_string(thread.line);
  switch (thread.stop) {
    case Stop::kExit:
      return "has returned";
    case Stop::kBarrier:
      return "is at __syncthreads()" + line;
    case Stop::kNamedBarrier:
    case Stop::kNamedArrival:
      return "is at a named barrier" + line;
    case Stop::kClusterBarrier:
      return "is at the cluster's barrier";
    case Stop::kBarrierWait:
    case Stop::kPrerequisites:
      return "waits";
    case Stop::kWarpBarrier:
      return "is at __syncwarp()";
    case Stop::kShuffle:
    case Stop::kShuffleFrom:
      return "is at a shuffle";
    case Stop::kLdmatrix:
    case Stop::kLdmatrixTransposed:
      return "is at ldmatrix";
    case Stop::kStmatrixX2:
    case Stop::kStmatrixX4:
      return "is at stmatrix";
    case Stop::kWgmmaFence:
    case Stop::kWgmma:
    case Stop::kWgmmaCommit:
      return "is at wgmma";
    case Stop::kWgmmaWait:
      return "is at wgmma_wait";
    case Stop::kGiveUpRegisters:
    case Stop::kTakeRegisters:
      return "asks for registers that the register file does not have";
    default:
      return "is at mma";
  }
}

bool are_together(const Thread& one, const Thread& other) {
  return one.stop == other.stop && one.line == other.line;
}

void check_together(const Thread& one, const Thread& other) {
  if (are_together(one, other)) return;
  const Thread* first = running_warp->block->threads.data();
  die("threads diverge: thread %td %s, and thread %td %s", &one - first, describe_stop(one).c_str(),
      &other - first, describe_stop(other).c_str());
}

template <int kMatrices>
void store_transposed(WarpRegisters& warp) {
  std::array<void*, kLanes> rows{};
  for (int lane = 0; lane < 8 * kMatrices; ++lane) {
    check_shared("stmatrix", warp.rows[lane]);
    note_write("stmatrix", warp.rows[lane], 16);
    rows[lane] = running.shared + shared_offset(warp.rows[lane]);
  }
  stmatrix_transposed<kMatrices>(rows, warp.matrices);
}

TENON_VECTORISED void compute(Stop instruction, bool is_watched) {
  WarpRegisters& warp = running.warp;
  switch (instruction) {
    case Stop::kShuffle:
      warp.values = shuffle_xor(warp.values, warp.masks);
      return;
    case Stop::kShuffleFrom:
      warp.values = shuffle_from(warp.values, warp.masks);
      return;
    case Stop::kLdmatrix:
    case Stop::kLdmatrixTransposed:
      for (const void* row : warp.rows) check_shared("ldmatrix", row);
      if (is_watched) {
        for (const void* row : warp.rows) note_read("ldmatrix", row, 16);
      }
      return instruction == Stop::kLdmatrix ? ldmatrix<false>(warp.matrices, warp.rows)
                                            : ldmatrix<true>(warp.matrices, warp.rows);
    case Stop::kStmatrixX2:
      return store_transposed<2>(warp);
    case Stop::kStmatrixX4:
      return store_transposed<4>(warp);
    case Stop::kMmaK8F16:
      return mma<Element::kF16, 8>(warp.sums, warp.a8, warp.b8);
    case Stop::kMmaK16F16:
      return mma<Element::kF16, 16>(warp.sums, warp.a16, warp.b16);
    case Stop::kMmaK16BF16:
      return mma<Element::kBF16, 16>(warp.sums, warp.a16, warp.b16);
    case Stop::kMmaK32E4M3:
      return mma<Element::kE4M3, 32>(warp.sums, warp.a16, warp.b16);
    default:
      return;
  }
}

void end_if_complete(Meeting& meeting, size_t count) {
  if (meeting.arrived.size() < count) return;
  for (Warp* warp : meeting.waiting) {
    warp->clock.learn(meeting.clock);
    warp->held = nullptr;
  }
  meeting.arrived.clear();
  meeting.waiting.clear();
  meeting.clock.clear();
}

void join(Meeting& meeting, size_t count, Warp& warp, const Thread& lane) {
  if (warp.block->cluster->is_watched) warp.release_to(meeting.clock);
  meeting.arrived.push_back(&warp);
  if (lane.stop != Stop::kNamedArrival) {
    meeting.waiting.push_back(&warp);
    warp.held = &lane;
  }
  end_if_complete(meeting, count);
}

void join_named(Warp& warp, const Thread& lane, uint32_t name, int threads) {
  if (name == 0 || name >= kNamedBarriers || threads <= 0 || threads % kLanes != 0) {
    die("there is no barrier %u for %d threads", name, threads);
  }
  Meeting& meeting = warp.block->meetings[name];
  const size_t count = threads / kLanes;
  if (!meeting.arrived.empty() && meeting.count != count) {
    die("barrier %u is given counts of %zu and %d threads", name, meeting.count * kLanes, threads);
  }
  if (std::ranges::count(meeting.arrived, &warp) > 0)
    die("warp %d arrives twice at barrier %u", warp.number, name);
  meeting.count = count;
  join(meeting, count, warp, lane);
}

void set_registers(Warp& warp, const Thread& lane, int count) {
  require_sm_90a("setmaxnreg");
  const bool takes = lane.stop == Stop::kTakeRegisters;
  if (count < 24 || count > 256 || count % 8 != 0 ||
      (takes ? count < warp.registers : count > warp.registers)) {
    die("a thread with %d registers cannot %s to %d", warp.registers, takes ? "rise" : "fall", count);
  }
  if (warp.block->size % (kGroupWarps * kLanes) != 0) die("setmaxnreg needs whole warpgroups");
  warp.wanted_registers = count;
  warp.held = &lane;
}

bool end_setting_registers(Warp& warp) {
  const int more = warp.wanted_registers - warp.registers;
  if (more > warp.block->spare_registers) return false;
  warp.block->spare_registers -= more;
  warp.registers += more;
  return true;
}

void check_ending(const Block& block) {
  const Cluster& cluster = *block.cluster;
  if (cluster.has_lost_copy) return;
  if (cluster.kernel.is_early && !block.has_waited) {
    die("a block of a kernel that was launched early ends without wait_for_prerequisites");
  }
  if (!cluster.is_watched) return;
  for (const Barrier& barrier : block.barriers) {
    if (!barrier.loads.empty()) die("a block ends while loads are pending at %s", barrier.describe().c_str());
  }
  for (const Meeting& meeting : block.meetings) {
    if (!meeting.arrived.empty()) die("a block ends while a named barrier has only some of its arrivals");
  }
  if (!block.stores.empty()) die("a block ends while a store has yet to read its shared memory");
  Clock known;
  for (const Warp& warp : block.warps) {
    known.learn(warp.clock);
    if (warp.registers != block.warps[warp.number / kGroupWarps * kGroupWarps].registers) {
      die("the warps of a warpgroup do not all have the same setmaxnreg");
    }
  }
  if (!known.knows(block.visits)) die("a block may have ended before another's access to its shared memory");
}

void retire(Warp& warp) {
  Block& block = *warp.block;
  warp.has_returned = true;
  check_no_wgmma_is_pending(warp);
  // As on a GPU, these barriers do not wait for a warp that has returned.
  end_if_complete(block.meetings[0], --block.running_warps);
  end_if_complete(block.cluster->meeting, --block.cluster->running_warps);
  if (block.running_warps == 0) check_ending(block);
}

// The operands that stop_with() took.
std::pair<uint32_t, int> common_operands(const Warp& warp, const Thread& leader) {
  const auto operands_of = [](const Thread& lane) {
    return std::pair(running.warp.values[lane.lane], running.warp.masks[lane.lane]);
  };
  for (const Thread& lane : warp.lanes) {
    if (lane.stop != Stop::kExit && operands_of(lane) != operands_of(leader)) {
      die("threads diverge: lanes give different operands where each %s", describe_stop(leader).c_str());
    }
  }
  return operands_of(leader);
}

// The instruction at which all of the warp's lanes that have not returned are.
void carry_out(Warp& warp, const Thread& leader) {
  Block& block = *warp.block;
  switch (leader.stop) {
    case Stop::kExit:
      return retire(warp);
    case Stop::kBarrier:
      if (!block.meetings[0].waiting.empty()) check_together(*block.meetings[0].waiting[0]->held, leader);
      return join(block.meetings[0], block.running_warps, warp, leader);
    case Stop::kNamedBarrier:
    case Stop::kNamedArrival: {
      const auto [name, threads] = common_operands(warp, leader);
      return join_named(warp, leader, name, threads);
    }
    case Stop::kClusterBarrier:
      return join(block.cluster->meeting, block.cluster->running_warps, warp, leader);
    case Stop::kWgmmaFence:
      return fence_wgmma(warp);
    case Stop::kWgmma:
      return queue_wgmma(warp);
    case Stop::kWgmmaCommit:
      return commit_wgmma(warp);
    case Stop::kWgmmaWait:
      warp.held = &leader;
      return begin_wgmma_wait(warp, common_operands(warp, leader).first);
    case Stop::kGiveUpRegisters:
    case Stop::kTakeRegisters:
      return set_registers(warp, leader, static_cast<int>(common_operands(warp, leader).first));
    default:
      if (warp.lanes.size() < kLanes) {
        die("a warp of %zu lanes %s", warp.lanes.size(), describe_stop(leader).c_str());
      }
      return compute(leader.stop, block.cluster->is_watched);
  }
}

void enter(Warp& warp) {
  running_warp = &warp;
  running.block = warp.block->index;
  running.shared = warp.block->shared;
  running.shared_address = kSharedBase + (warp.block->rank << kRankShift);
}

// Barriers let their warps go by themselves.
bool is_free(Warp& warp) {
  if (warp.held == nullptr) return true;
  const Stop stop = warp.held->stop;
  if (stop != Stop::kWgmmaWait && stop != Stop::kGiveUpRegisters && stop != Stop::kTakeRegisters)
    return false;
  enter(warp);
  if (!(stop == Stop::kWgmmaWait ? end_wgmma_wait(warp) : end_setting_registers(warp))) return false;
  warp.held = nullptr;
  return true;
}

void wake_lanes(Warp& warp, bool times_out) {
  for (uint32_t rest = warp.waiting; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const auto [barrier, parity] = warp.waits[lane];
    if (warp.lanes[lane].stop == Stop::kPrerequisites ? !warp.block->cluster->is_ahead
                                                      : times_out || barrier->lets_pass(parity)) {
      warp.ready |= 1U << lane;
    }
  }
  warp.waiting &= ~warp.ready;
}

// Chains the ready lanes in a random order, and gives the first.
Thread* line_up(Warp& warp) {
  Thread* first = &scheduler;
  const size_t order = warp.block->cluster->random() % kLanes;
  for (size_t i = 0; i < kLanes; ++i) {
    if ((warp.ready >> (i ^ order) & 1) != 0)
      warp.lanes[i ^ order].next = std::exchange(first, &warp.lanes[i ^ order]);
  }
  return first;
}

// After the ready lanes have run. Gives a lane at the next instruction, or null while some wait. The lanes
// that take part in it are the next to be ready.
const Thread* gather(Warp& warp) {
  const Thread* leader = warp.lanes.data();
  bool is_uniform = !is_wait(leader->stop);
  for (const Thread& lane : warp.lanes) is_uniform &= are_together(*leader, lane);
  warp.ready = ~0U >> (kLanes - warp.lanes.size());
  if (is_uniform) return leader;
  for (const Thread& lane : warp.lanes) {
    if (is_wait(lane.stop)) warp.waiting |= 1U << lane.lane;
    if (lane.stop == Stop::kExit) warp.ready &= ~(1U << lane.lane);
  }
  if (warp.waiting != 0) {
    warp.ready = 0;
    return nullptr;
  }
  leader = &warp.lanes[std::countr_zero(warp.ready)];
  for (const Thread& lane : warp.lanes) {
    if (lane.stop != Stop::kExit || !excuses_returned_lanes(leader->stop)) check_together(*leader, lane);
  }
  return leader;
}

}  // namespace

bool take_turn(Warp& warp, bool times_out) {
  const bool was_held = warp.held != nullptr;
  if (warp.has_returned || !is_free(warp)) return false;
  wake_lanes(warp, times_out);
  if (warp.ready == 0) return was_held;
  enter(warp);
  if (warp.operands != nullptr) running.warp = *std::exchange(warp.operands, nullptr);
  Thread* first = nullptr;
  for (uint32_t lined_up = 0; warp.ready != 0;) {
    if (std::exchange(lined_up, warp.ready) != warp.ready) first = line_up(warp);
    running.thread = first;
    switch_fiber(&scheduler.fiber, &first->fiber);
    running.thread = nullptr;
    if (const Thread* leader = gather(warp)) {
      carry_out(warp, *leader);
      // The last to reach a barrier is as likely as any to be the last to leave it.
      if (warp.has_returned || leader->stop == Stop::kBarrier || !is_free(warp)) return true;
    } else {
      wake_lanes(warp, false);
    }
  }
  const auto has_operands = [](const Thread& lane) { return lane.stop >= Stop::kNamedBarrier; };
  if (std::ranges::any_of(warp.lanes, has_operands))
    warp.operands = std::make_unique<WarpRegisters>(running.warp);
  return true;
}

std::string describe_stop(const Warp& warp) {
  if (warp.held != nullptr) return describe_stop(*warp.held);
  const auto [barrier, parity] = warp.waits[std::countr_zero(warp.waiting)];
  return "waits for parity " + std::to_string(parity) + " of " + barrier->describe();
}

void stop_with(Stop stop, int first, int second, int line) {
  hopper_warp();
  running.warp.values[running.thread->lane] = first;
  running.warp.masks[running.thread->lane] = second;
  stop_at(stop, line);
}

void store_matrices(void* row, std::span<const uint32_t> words) {
  hopper_warp();
  running.warp.rows[running.thread->lane] = row;
  std::ranges::copy(words, running.warp.matrices[running.thread->lane].begin());
  stop_at(words.size() == 2 ? Stop::kStmatrixX2 : Stop::kStmatrixX4);
}

}  // namespace tenon::emulation
