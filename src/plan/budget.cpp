#include "plan/budget.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "base/bytes.h"
#include "plan/processes.h"
#include "plan/rank_layout.h"

namespace tenon {
namespace {

// A CPU's memory is shared with everything else on the machine, so its default cache is modest.
constexpr uint64_t kModestCacheLimit = 4 * kGiB;
constexpr uint64_t kModestCacheDivisor = 4;
// With fewer, requests with images would run almost one at a time.
constexpr uint64_t kModestPages = 4;
// Its own, and its snapshots: where it parted from another, at its prompt's end, and two in its reply.
constexpr uint64_t kStatesOfSequence = 5;
constexpr uint64_t kMaxBlocks = 1 << 24;

uint64_t left_of(uint64_t whole, uint64_t taken) { return whole - std::min(whole, taken); }

// The cross cache gains a page for each run of this many tokens that the KV cache gains: about one request.
constexpr int kTokensPerPage = 2048;

// How many pages of the cross cache go with a KV cache of any size.
struct PageRule {
  uint64_t least = 0;  // none without cross-attention
  uint64_t one_sequence = 0;
  uint64_t blocks_per_page = 1;

  uint64_t pages_with(uint64_t blocks) const {
    return least == 0 ? 0 : least + left_of(blocks, one_sequence) / blocks_per_page;
  }
  uint64_t blocks_with(uint64_t pages) const {
    return least == 0 ? 0 : one_sequence + left_of(pages, least) * blocks_per_page;
  }
};

// What the two caches take on some ranks.
struct CacheCost {
  PageRule rule;
  uint64_t block = 0;
  uint64_t page = 0;

  void add(const Attempt::Rank& rank) {
    block +=
        rank.layout.block_bytes + rank.layout.hidden_row_bytes + (rank.draft ? rank.draft->block_bytes : 0);
    page += rank.layout.page_bytes;
  }
  uint64_t of(uint64_t blocks) const { return blocks * block + rule.pages_with(blocks) * page; }
  // A stage without layers needs no cache, so it sets no limit.
  uint64_t blocks_in(uint64_t bytes) const {
    const auto counts = std::views::iota(uint32_t{1}, uint32_t{kMaxBlocks + 1});
    return std::ranges::partition_point(counts, [&](uint64_t blocks) { return of(blocks) <= bytes; }) -
           counts.begin();
  }
};

// Memory that some ranks draw on: one device's, or the machine's.
struct Memory {
  Range ranks;
  uint64_t capacity = 0;
  uint64_t allowed = 0;  // by --gpu-memory-utilization
  uint64_t budget = 0;   // less than that if the machine is busy
  uint64_t fixed = 0;    // all but the cache
  CacheCost cache;

  uint64_t room() const { return left_of(budget, fixed); }
  bool holds(uint64_t blocks) const { return fixed <= budget && cache.of(blocks) <= room(); }
  double shortfall(uint64_t blocks) const {
    return static_cast<double>(fixed) + static_cast<double>(cache.of(blocks)) - static_cast<double>(budget);
  }
};

std::vector<Memory> memories_of(const EngineOptions& options, const Host& hosts, const Attempt& attempt,
                                const PageRule& rule) {
  const auto ranks = static_cast<int>(attempt.ranks.size());
  const std::vector<uint64_t>& sizes = options.device_memory;
  const std::vector<Range> shares = ranks_by_process(options);
  const auto host_name = [&](int rank) {
    return options.hosts.empty() ? std::string_view() : options.hosts[process_of(shares, rank)];
  };
  std::vector<Memory> memories;
  for (int first = 0; first < ranks; first = memories.back().ranks.end) {
    // An encoder on the CPU beside GPUs has the machine's memory, whatever size the cards are.
    const bool shared = sizes.empty() || attempt.ranks[first].device.kind != options.device;
    const int process = process_of(shares, first);
    const Host host = host_of_process(options, hosts, process);
    Memory& memory = memories.emplace_back(
        Memory{.ranks = {first, shared ? shares[process].end : first + 1}, .cache = {rule}});
    const DeviceId device = attempt.ranks[first].device;
    const auto on_card =
        device.kind == Device::kCpu ? 1 : std::ranges::count_if(std::views::iota(0, ranks), [&](int rank) {
          return attempt.ranks[rank].device == device && host_name(rank) == host_name(first);
        });
    memory.capacity = shared ? host.memory_bytes : sizes[first % sizes.size()] / on_card;
    memory.allowed =
        static_cast<uint64_t>(static_cast<double>(memory.capacity) * options.gpu_memory_utilization);
    memory.budget = memory.allowed;
    if (shared) {
      const uint64_t available = std::min(host.available_bytes, host.memory_bytes);
      memory.budget = std::min(memory.allowed, left_of(available, attempt.host_bytes));
    }
    for (int rank = memory.ranks.begin; rank < memory.ranks.end; ++rank) {
      memory.fixed += attempt.ranks[rank].total_bytes();
      memory.cache.add(attempt.ranks[rank]);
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
             const PageRule& rule) {
  if (rule.one_sequence == 0) return {0};
  if (const auto blocks = options.num_gpu_blocks_override) {
    // The flag counts blocks of all the attention layers.
    return {std::min(kMaxBlocks,
                     *blocks * attempt.bounds.cache_groups.size() + attempt.bounds.least_state_blocks()),
            fmt::format("--num-gpu-blocks-override {}", *blocks)};
  }
  Wish wish;
  if (const auto bytes = options.kv_cache_memory_bytes) {
    for (const Attempt::Rank& rank : attempt.ranks) {
      CacheCost cost{rule};
      cost.add(rank);
      wish.blocks = std::min(wish.blocks, cost.blocks_in(*bytes));
    }
    wish.flag = fmt::format("--kv-cache-memory-bytes {}", *bytes);
    return wish;
  }
  for (const Memory& memory : memories) {
    wish.blocks = std::min(wish.blocks, memory.cache.blocks_in(memory.room()));
    if (options.device != Device::kCpu) continue;
    // From what is allowed, not from what is free, so that the plan is the same from one start to the next.
    const uint64_t modest =
        std::min(kModestCacheLimit, left_of(memory.allowed, memory.fixed) / kModestCacheDivisor);
    const uint64_t usual = std::max(memory.cache.blocks_in(modest), rule.blocks_with(kModestPages));
    // Counted as if there were no windows, since what they leave behind is the prefix cache.
    const uint64_t whole_sequence =
        ceil_div(attempt.bounds.max_length, options.block_size) * attempt.bounds.cache_groups.size() +
        kStatesOfSequence * attempt.bounds.state_blocks;
    wish.blocks = std::min({wish.blocks, usual, whole_sequence * options.max_num_seqs});
  }
  wish.blocks = std::max(wish.blocks, rule.one_sequence);
  return wish;
}

std::string shortage_of(const Memory& memory, const std::string& asker, uint64_t blocks,
                        const EngineOptions& options, const Attempt& attempt) {
  const bool one_of_many = memory.ranks.size() < std::ssize(attempt.ranks);
  std::string where = one_of_many ? fmt::format(" on rank {}", memory.ranks.begin) : "";
  if (options.hosts.size() > 1) {
    const std::string& host = options.hosts[process_of(ranks_by_process(options), memory.ranks.begin)];
    where = fmt::format(" for {} on {}", name_of_ranks(memory.ranks), host);
  }
  const std::string others = attempt.ranks[memory.ranks.begin].reserve_bytes > 0
                                 ? "weights, activations and reserve"
                                 : "weights and activations";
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
                     format_bytes(memory.cache.of(blocks)), where, others, format_bytes(memory.room()),
                     budget);
}

// Ranks that share a memory each get what they take, and an equal part of what is over or short.
void share_out(const Memory& memory, Attempt& attempt) {
  const auto total_of = [&](int rank) { return attempt.ranks[rank].total_bytes(); };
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
  const int length = attempt.bounds.max_length;
  const auto one_sequence = static_cast<uint64_t>(attempt.bounds.sequence_blocks());
  const PageRule rule{static_cast<uint64_t>(attempt.media ? attempt.media->least_pages : 0), one_sequence,
                      static_cast<uint64_t>(ceil_div(std::min(length, kTokensPerPage), options.block_size))};
  const std::vector<Memory> memories = memories_of(options, host, attempt, rule);
  const Wish wish = wish_of(options, attempt, memories, rule);
  const uint64_t blocks = std::max(wish.blocks, one_sequence);
  std::string length_flag = fmt::format("--max-model-len {}", length);
  if (rule.least > 1) length_flag += fmt::format(" with {} images in a prompt", rule.least);

  uint64_t usable = wish.blocks;
  const Memory* worst = nullptr;
  for (const Memory& memory : memories) {
    usable = std::min(usable, memory.fixed > memory.budget ? 0 : memory.cache.blocks_in(memory.room()));
    if (!memory.holds(blocks) && (worst == nullptr || memory.shortfall(blocks) > worst->shortfall(blocks))) {
      worst = &memory;
    }
  }
  attempt.usable_blocks = static_cast<int>(usable);
  // With windows or states, what a token takes depends on its sequence's length. This counts those of the
  // longest. One snapshot serves them all, and a part of a sequence still needs a whole state.
  const uint64_t fixed =
      usable < one_sequence ? attempt.bounds.least_state_blocks() : attempt.bounds.state_blocks;
  if (one_sequence > 0)
    attempt.cache_tokens = static_cast<int64_t>(
        left_of(usable, fixed) * round_up(length, options.block_size) / (one_sequence - fixed));
  if (worst != nullptr) {
    attempt.problem =
        shortage_of(*worst, blocks > one_sequence ? wish.flag : length_flag, blocks, options, attempt);
  } else if (wish.blocks < one_sequence) {
    attempt.problem = fmt::format("{} needs a KV cache of as many tokens, and {} holds only {}.", length_flag,
                                  wish.flag, attempt.cache_tokens);
  }

  attempt.blocks = static_cast<int>(blocks);
  attempt.pages = static_cast<int>(rule.pages_with(blocks));
  for (Attempt::Rank& rank : attempt.ranks) {
    lay_out_cache(attempt.blocks, attempt.pages, rank.layout);
    if (rank.draft) lay_out_cache(attempt.blocks, attempt.pages, *rank.draft);
  }
  for (const Memory& memory : memories) share_out(memory, attempt);
}

}  // namespace tenon
