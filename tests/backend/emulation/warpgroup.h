#pragma once

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "clock.h"
#include "thread.h"

// wgmma. The four warps issue each instruction at their own pace. It is computed, for all of them, at the
// first wait that covers it.
namespace tenon::emulation {

struct Warp;

constexpr int kGroupWarps = 4;

// A warp's sums, from the first instruction that names them to the wait for the last. Meanwhile the registers
// hold poison.
struct Accumulator {
  std::array<float*, kLanes> registers{};
  int columns = 0;
  uint32_t last_use = 0;
  std::vector<float> sums;  // [row][column]
};

struct IssuedWgmma {
  Wgmma instruction;
  Clock after;  // what every warp knew when it issued it
  std::array<uint32_t, kGroupWarps> times;
  std::array<Accumulator*, kGroupWarps> accumulators;
  std::array<Lanes<uint32_t, 4>, kGroupWarps> words;
};

// Instructions are counted from the block's start.
struct Warpgroup {
  struct Member {
    uint32_t issued = 0;
    std::deque<uint32_t> group_ends;  // of those that are committed and not yet waited for
    uint32_t awaited = 0;
    std::list<Accumulator> accumulators;
    // At the last wgmma_fence, the stack of one lane, which is where its registers are.
    const Thread* witness = nullptr;
    std::string registers;
    std::vector<const float*> delivered;  // that lane's sums since then
  };

  Agent agent = 0;
  uint32_t computed = 0;
  std::deque<IssuedWgmma> pending;
  Clock ended;
  std::array<Member, kGroupWarps> members;
};

// Each is for a warp whose lanes are all at that instruction.
void fence_wgmma(Warp& warp);
void queue_wgmma(Warp& warp);
void commit_wgmma(Warp& warp);
void begin_wgmma_wait(Warp& warp, size_t pending_groups);
// False while another warp has yet to issue what this one waits for.
bool end_wgmma_wait(Warp& warp);

// For a warp that has returned.
void check_no_wgmma_is_pending(const Warp& warp);

}  // namespace tenon::emulation
