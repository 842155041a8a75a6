#include "plan/budget.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/bytes.h"
#include "plan/rank_layout.h"

namespace tenon {
namespace {

// A CPU's memory is shared with everything else on the machine, so its default cache is modest.
constexpr uint64_t kModestCacheLimit = 4 * kGiB;
constexpr uint64_t kModestCacheDivisor = 4;
constexpr uint64_t kMaxBlocks = 1 << 24;

uint64_t left_of(uint64_t whole, uint64_t taken) { return whole - std::min(whole, taken); }

// Memory that some ranks draw on: one device's, or the machine's for all of them.
struct Memory {
  Range ranks;
  uint64_t capacity = 0;
  uint64_t allowed = 0;  // by --gpu-memory-utilization
  uint64_t budget = 0;   // less than that if the machine is busy
  uint64_t fixed = 0;    // all but the cache
  uint64_t block = 0;    // of the cache

  // `bytes` in blocks. A stage without layers needs no cache, so it sets no limit.
  uint64_t blocks_in(uint64_t bytes) const {
    return block == 0 ? kMaxBlocks : std::min(kMaxBlocks, bytes / block);
  }
  uint64_t room() const { return left_of(budget, fixed); }
  bool holds(uint64_t blocks) const { return fixed <= budget && blocks <= blocks_in(room()); }
  double shortfall(uint64_t blocks) const {
    return static_cast<double>(fixed) + static_cast<double>(blocks * block) - static_cast<double>(budget);
  }
};

std::vector<Memory> memories_of(const EngineOptions& options, const Host& host, const Attempt& attempt) {
  const auto ranks = static_cast<int>(attempt.ranks.size());
  const std::vector<uint64_t>& sizes = options.device_memory;
  std::vector<Memory> memories(sizes.empty() ? 1 : ranks);
  for (int i = 0; i < std::ssize(memories); ++i) {
    Memory& memory = memories[i];
    memory.ranks = sizes.empty() ? Range{0, ranks} : Range{i, i + 1};
    memory.capacity = sizes.empty() ? host.memory_bytes : sizes[i % sizes.size()];
    memory.allowed =
        static_cast<uint64_t>(static_cast<double>(memory.capacity) * options.gpu_memory_utilization);
    memory.budget = memory.allowed;
    if (sizes.empty()) {
      const uint64_t available = std::min(host.available_bytes, host.memory_bytes);
      memory.budget = std::min(memory.allowed, left_of(available, attempt.host_bytes));
    }
    for (int rank = memory.ranks.begin; rank < memory.ranks.end; ++rank) {
      const RankLayout& layout = attempt.ranks[rank].layout;
      memory.fixed += layout.total_bytes() + attempt.reserve_bytes;
      memory.block += block_bytes(layout, CacheGroup::kSelf);
    }
  }
  return memories;
}

// How many blocks the cache is to have, and the flag that says so, if any.
struct Wish {
  uint64_t blocks = kMaxBlocks;
  std::string flag;
};

Wish wish_of(const EngineOptions& options, const Attempt& attempt, const std::vector<Memory>& memories,
             uint64_t one_sequence) {
  if (const auto blocks = options.num_gpu_blocks_override) {
    return {static_cast<uint64_t>(*blocks), fmt::format("--num-gpu-blocks-override {}", *blocks)};
  }
  Wish wish;
  if (const auto bytes = options.kv_cache_memory_bytes) {
    for (const Attempt::Rank& rank : attempt.ranks) {
      const uint64_t block = block_bytes(rank.layout, CacheGroup::kSelf);
      if (block > 0) wish.blocks = std::min(wish.blocks, *bytes / block);
    }
    wish.flag = fmt::format("--kv-cache-memory-bytes {}", *bytes);
    return wish;
  }
  for (const Memory& memory : memories) {
    wish.blocks = std::min(wish.blocks, memory.blocks_in(memory.room()));
    if (options.device != Device::kCpu) continue;
    // From what is allowed, not from what is free, so that the plan is the same from one start to the next.
    const uint64_t modest =
        std::min(kModestCacheLimit, left_of(memory.allowed, memory.fixed) / kModestCacheDivisor);
    wish.blocks = std::min({wish.blocks, memory.blocks_in(modest), one_sequence * options.max_num_seqs});
  }
  wish.blocks = std::max(wish.blocks, one_sequence);
  return wish;
}

std::string shortage_of(const Memory& memory, const std::string& asker, uint64_t blocks,
                        const EngineOptions& options, const Attempt& attempt) {
  const bool one_of_many = memory.ranks.size() < std::ssize(attempt.ranks);
  const std::string where = one_of_many ? fmt::format(" on rank {}", memory.ranks.begin) : "";
  const std::string others =
      attempt.reserve_bytes > 0 ? "weights, activations and reserve" : "weights and activations";
  const std::string budget = memory.budget < memory.allowed
                                 ? fmt::format("{} (what is free now, less {} for the server)",
                                               format_bytes(memory.budget), format_bytes(attempt.host_bytes))
                                 : fmt::format("{} ({} of {})", format_bytes(memory.budget),
                                               options.gpu_memory_utilization, format_bytes(memory.capacity));
  if (memory.fixed > memory.budget) {
    return fmt::format("The {} need {}{}, and the budget is {}.", others, format_bytes(memory.fixed), where,
                       budget);
  }
  return fmt::format("{} needs {} of KV cache{}, and the {} leave {} of a budget of {}.", asker,
                     format_bytes(blocks * memory.block), where, others, format_bytes(memory.room()), budget);
}

// Ranks that share a memory each get what they take, and an equal part of what is over or short.
void share_out(const Memory& memory, Attempt& attempt) {
  const auto total_of = [&](int rank) {
    return attempt.ranks[rank].layout.total_bytes() + attempt.reserve_bytes;
  };
  uint64_t taken = 0;
  for (int rank = memory.ranks.begin; rank < memory.ranks.end; ++rank) taken += total_of(rank);
  const auto ranks = static_cast<uint64_t>(memory.ranks.size());
  for (int rank = memory.ranks.begin; rank < memory.ranks.end; ++rank) {
    attempt.ranks[rank].budget_bytes = left_of(total_of(rank) + left_of(memory.budget, taken) / ranks,
                                               ceil_div(left_of(taken, memory.budget), ranks));
  }
}

}  // namespace

void fit_cache(const EngineOptions& options, const Host& host, Attempt& attempt) {
  const std::vector<Memory> memories = memories_of(options, host, attempt);
  const int length = attempt.bounds.max_length;
  const auto one_sequence = static_cast<uint64_t>(ceil_div(length, options.block_size));
  const Wish wish = wish_of(options, attempt, memories, one_sequence);
  const uint64_t blocks = std::max(wish.blocks, one_sequence);
  const std::string length_flag = fmt::format("--max-model-len {}", length);

  uint64_t usable = wish.blocks;
  const Memory* worst = nullptr;
  for (const Memory& memory : memories) {
    usable = std::min(usable, memory.fixed > memory.budget ? 0 : memory.blocks_in(memory.room()));
    if (!memory.holds(blocks) && (worst == nullptr || memory.shortfall(blocks) > worst->shortfall(blocks))) {
      worst = &memory;
    }
  }
  attempt.cache_tokens = static_cast<int64_t>(usable) * options.block_size;
  if (worst != nullptr) {
    attempt.problem =
        shortage_of(*worst, blocks > one_sequence ? wish.flag : length_flag, blocks, options, attempt);
  } else if (wish.blocks < one_sequence) {
    attempt.problem = fmt::format("{} needs a KV cache of as many tokens, and {} holds only {}.", length_flag,
                                  wish.flag, attempt.cache_tokens);
  }

  attempt.blocks[CacheGroup::kSelf] = static_cast<int>(blocks);
  for (Attempt::Rank& rank : attempt.ranks) lay_out_cache(attempt.blocks, rank.layout);
  for (const Memory& memory : memories) share_out(memory, attempt);
}

}  // namespace tenon
