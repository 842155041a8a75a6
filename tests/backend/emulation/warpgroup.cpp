#include "warpgroup.h"

#include "cluster.h"
#include "hopper.h"
#include "layouts.h"
#include "settings.h"

namespace tenon::emulation {
namespace {

using Member = Warpgroup::Member;

constexpr int kRows = kGroupWarps * kWarpRows;
constexpr int kMostColumns = 256;
constexpr uint32_t kSliceBytes = 2 * kPieceBytes;  // of a row's inputs
constexpr uint32_t kPoisonedSum = 0x7fff7fff;
// A function that calls no other may keep this much below the stack pointer.
constexpr size_t kRedZoneBytes = 128;

Warpgroup& warpgroup_of(const Warp& warp) {
  require_sm_90a("wgmma");
  Block& block = *warp.block;
  const size_t number = warp.number / kGroupWarps;
  if ((number + 1) * kGroupWarps * kLanes > block.size) die("wgmma needs a whole warpgroup");
  std::unique_ptr<Warpgroup>& group = block.warpgroups[number];
  if (group == nullptr) {
    group = std::make_unique<Warpgroup>();
    group->agent = block.cluster->add_agent({"wgmma of warpgroup", number, block.rank});
  }
  return *group;
}

Member& member_of(const Warp& warp) { return warpgroup_of(warp).members[warp.number % kGroupWarps]; }

bool is_as_at_fence(const Member& member, const void* registers, size_t bytes) {
  const size_t depth = member.witness->stack_top - static_cast<const char*>(registers);
  const std::string& stack = member.registers;
  return depth >= bytes && depth <= stack.size() &&
         std::memcmp(&stack[stack.size() - depth], registers, bytes) == 0;
}

void check_descriptor(uint64_t bits, uint32_t row_bytes, bool is_transposed) {
  constexpr uint64_t kFields = 0xc00e3fff3fff3fff;
  const Descriptor matrix(bits);
  if ((bits & ~kFields) != 0) die("the descriptor %#lx has bits outside its fields", bits);
  if (matrix.base_offset != 0) die("descriptors with a base offset are not emulated");
  if (matrix.span == kPieceBytes) return;
  // Without a base offset, every eight rows must begin where the swizzle's pattern does.
  const uint32_t pattern = 8 * matrix.span;
  const bool has_leading = is_transposed && row_bytes > matrix.span;
  if (matrix.start % pattern + std::min(row_bytes, matrix.span) > matrix.span ||
      matrix.stride % pattern != 0 || (has_leading && matrix.leading % pattern != 0)) {
    die("the descriptor %#lx is misaligned for its swizzle of %u bytes", bits, matrix.span);
  }
}

void check_instruction(const Wgmma& instruction) {
  const int columns = instruction.columns;
  if (columns % 8 != 0 || columns > kMostColumns) die("wgmma cannot have %d columns", columns);
  if (!instruction.has_words) check_descriptor(instruction.a, kSliceBytes, false);
  check_descriptor(instruction.b, instruction.is_transposed ? 2 * columns : kSliceBytes,
                   instruction.is_transposed);
}

// Calls visit(in the registers, in the accumulator) for each pair of sums.
template <typename Visit>
void for_each_pair(Accumulator& accumulator, const Visit& visit) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < accumulator.columns / 2; i += 2) {
      const Place place = place_in_d(lane, i);
      visit(accumulator.registers[lane] + i,
            &accumulator.sums[place.row * accumulator.columns + place.column]);
    }
  }
}

Accumulator& accumulator_for(Member& member, const Wgmma& instruction) {
  const std::array<float*, kLanes>& registers = running.warp.wgmma_sums;
  for (Accumulator& accumulator : member.accumulators) {
    if (accumulator.registers[0] != registers[0]) continue;
    if (accumulator.columns != instruction.columns) die("wgmma names the pending sums of another shape");
    return accumulator;
  }
  const float* sums = registers[member.witness->lane];
  if (std::ranges::count(member.delivered, sums) > 0 ||
      (instruction.keeps && !is_as_at_fence(member, sums, sizeof(float) * instruction.columns / 2))) {
    die("wgmma has no wgmma_fence since its sums were touched");
  }
  Accumulator& accumulator = member.accumulators.emplace_back(
      Accumulator{registers, instruction.columns, 0, std::vector<float>(kWarpRows * instruction.columns)});
  for_each_pair(accumulator, [](float* pair, float* kept) {
    std::memcpy(kept, pair, 2 * sizeof(float));
    pair[0] = pair[1] = float_of(kPoisonedSum);
  });
  return accumulator;
}

void deliver(Accumulator& accumulator) {
  for_each_pair(accumulator, [](float* pair, const float* kept) {
    if (bits_of(pair[0]) != kPoisonedSum || bits_of(pair[1]) != kPoisonedSum) {
      die("the sums of wgmma were written before the wgmma_wait that covers it");
    }
    std::memcpy(pair, kept, 2 * sizeof(float));
  });
}

template <Element kElement>
class Product {
 public:
  Product(Block& block, const IssuedWgmma& issued, const Access& access)
      : block_(block), access_(access), columns_(issued.instruction.columns) {
    const Wgmma& instruction = issued.instruction;
    instruction.has_words ? take_left(issued.words) : read_left(Descriptor(instruction.a));
    const Descriptor right(instruction.b);
    instruction.is_transposed ? read_transposed_right(right) : read_right(right);
  }

  void add_to(const IssuedWgmma& issued) const {
    const bool is_wrong = std::ranges::count(settings().wrong_wgmma, columns_) > 0;
    for (int row = 0; row < kRows; row += kTogether) {
      float* sums = &issued.accumulators[row / kWarpRows]->sums[row % kWarpRows * columns_];
      for (int column = 0; column < columns_; column += 8) {
        Eight products[kTogether] = {};
        for (const int k : kOrder) {
          Eight right;
          std::memcpy(&right, &right_[k * columns_ + column], sizeof right);
          for (int i = 0; i < kTogether; ++i) products[i] += left_[row + i][k] * right;
        }
        for (int i = 0; i < kTogether; ++i) {
          if (is_wrong) products[i] *= 1 + 0x1p-5F;
          accumulate(sums + i * columns_ + column, products[i], issued.instruction.keeps);
        }
      }
    }
  }

 private:
  using Eight = float __attribute__((vector_size(8 * sizeof(float))));
  using EightWords = int32_t __attribute__((vector_size(8 * sizeof(float))));
  using Narrow = Bits<kElement>;
  static constexpr int kDepth = kSliceBytes / sizeof(Narrow);
  static constexpr int kPieceElements = kPieceBytes / sizeof(Narrow);
  static constexpr int kTogether = 8;  // rows, to hide the latency of additions

  // That in which mma() adds a row's products.
  static constexpr std::array<int, kDepth> kOrder = [] {
    std::array<int, kDepth> order{};
    int count = 0;
    for (int lane = 0; lane < 4; ++lane) {
      for (int i = 0; i < kDepth / 2; ++i) {
        const Place place = place_in_a(lane, i, kPacked<kElement>);
        if (place.row == 0) order[count++] = place.column;
      }
    }
    return order;
  }();

  static void accumulate(float* sums, const Eight& product, bool keeps) {
    Eight sum = {};
    if (keeps) std::memcpy(&sum, sums, sizeof sum);
    sum += product;
    if constexpr (kElement == Element::kE4M3) {
      // Hopper's FP8 sums keep about 14 significant bits, and drop the rest.
      constexpr int32_t kDropped = (1 << (24 - 14)) - 1;
      sum = reinterpret_cast<Eight>(reinterpret_cast<EightWords>(sum) & ~((product != 0) & kDropped));
    }
    std::memcpy(sums, &sum, sizeof sum);
  }

  static void widen_all(float* to, const Narrow* from, int count) {
    for (int i = 0; i < count; ++i) to[i] = widen<kElement>(from[i]);
  }

  void read_piece(Narrow* to, uint32_t address) {
    const size_t offset = block_.offset_of("an operand of wgmma", address, kPieceBytes, kPieceBytes);
    note_read(block_, offset, kPieceBytes, access_);
    std::memcpy(to, block_.shared + offset, kPieceBytes);
  }

  void read_rows(Narrow* to, const Descriptor& matrix, int rows) {
    for (int piece = 0; piece < 2 * rows; ++piece) {
      read_piece(to + piece * kPieceElements, matrix.piece_of_inputs(piece / 2, piece % 2));
    }
  }

  void take_left(const std::array<Lanes<uint32_t, 4>, kGroupWarps>& words) {
    Narrow narrow[kRows * kDepth];
    for (int thread = 0; thread < kGroupWarps * kLanes; ++thread) {
      for (int word = 0; word < 4; ++word) {
        const Place place = place_in_a(thread % kLanes, word * kPacked<kElement>, kPacked<kElement>);
        std::memcpy(&narrow[(thread / kLanes * kWarpRows + place.row) * kDepth + place.column],
                    &words[thread / kLanes][thread % kLanes][word], sizeof(uint32_t));
      }
    }
    for (int row = 0; row < kRows; ++row) widen_all(left_[row], narrow + row * kDepth, kDepth);
  }

  void read_left(const Descriptor& matrix) {
    Narrow narrow[kRows * kDepth];
    read_rows(narrow, matrix, kRows);
    for (int row = 0; row < kRows; ++row) widen_all(left_[row], narrow + row * kDepth, kDepth);
  }

  void read_right(const Descriptor& matrix) {
    Narrow narrow[kMostColumns * kDepth];
    read_rows(narrow, matrix, columns_);
    for (int column = 0; column < columns_; ++column) {
      float inputs[kDepth];
      widen_all(inputs, narrow + column * kDepth, kDepth);
      for (int k = 0; k < kDepth; ++k) right_[k * columns_ + column] = inputs[k];
    }
  }

  void read_transposed_right(const Descriptor& matrix) {
    Narrow narrow[kDepth * kMostColumns];
    for (int k = 0; k < kDepth; ++k) {
      for (int piece = 0; piece < columns_ / kPieceElements; ++piece) {
        read_piece(narrow + k * columns_ + piece * kPieceElements, matrix.piece_of_columns(k, piece));
      }
    }
    widen_all(right_, narrow, kDepth * columns_);
  }

  Block& block_;
  const Access& access_;
  int columns_;
  float left_[kRows][kDepth];
  float right_[kDepth * kMostColumns];  // [input][column]
};

TENON_VECTORISED void compute(Block& block, const IssuedWgmma& issued, const Access& access) {
  switch (issued.instruction.element) {
    case Element::kF16:
      return Product<Element::kF16>(block, issued, access).add_to(issued);
    case Element::kBF16:
      return Product<Element::kBF16>(block, issued, access).add_to(issued);
    case Element::kE4M3:
      return Product<Element::kE4M3>(block, issued, access).add_to(issued);
  }
}

void compute_next(Warpgroup& group, const Warp& warp) {
  const IssuedWgmma& issued = group.pending.front();
  const Moment end{group.agent, ++group.computed};
  compute(*warp.block, issued, {"wgmma", issued.after, end, Proxy::kAsync});
  group.ended.learn(end);
  // The warps have read what they put into their operands. What they wrote still needs a barrier.
  const Warp* first = &warp - warp.number % kGroupWarps;
  for (int i = 0; i < kGroupWarps; ++i) group.ended.learn({first[i].agent(kReads), issued.times[i]});
  group.pending.pop_front();
}

}  // namespace

void issue_wgmma(float* sums, const uint32_t* words, const Wgmma& instruction) {
  const int lane = running.thread->lane;
  running.warp.wgmma_sums[lane] = sums;
  running.warp.rows[lane] = words;
  running.warp.wgmma[lane] = &instruction;
  stop_at(Stop::kWgmma);
}

void fence_wgmma(Warp& warp) {
  Member& member = member_of(warp);
  member.witness = &warp.lanes[warp.block->cluster->random() % kLanes];
  const char* lowest = static_cast<const char*>(member.witness->fiber.stack) - kRedZoneBytes;
  member.registers.assign(lowest, member.witness->stack_top - lowest);
  member.delivered.clear();
}

void queue_wgmma(Warp& warp) {
  Warpgroup& group = warpgroup_of(warp);
  const int seat = warp.number % kGroupWarps;
  Member& member = group.members[seat];
  const Wgmma& instruction = *running.warp.wgmma[0];
  if (member.witness == nullptr) die("wgmma has no wgmma_fence since the warpgroup's start");
  if (member.issued - group.computed == group.pending.size()) {
    check_instruction(instruction);
    group.pending.push_back({instruction, warp.clock});
  }
  IssuedWgmma& issued = group.pending[member.issued++ - group.computed];
  for (const Wgmma* own : running.warp.wgmma) {
    if (*own != issued.instruction) die("the threads of a warpgroup give wgmma different operands");
  }
  if (instruction.has_words) {
    if (!is_as_at_fence(member, running.warp.rows[member.witness->lane], sizeof(uint32_t[4]))) {
      die("wgmma has no wgmma_fence since its register operand was written");
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      std::memcpy(&issued.words[seat][lane], running.warp.rows[lane], sizeof(uint32_t[4]));
    }
  }
  issued.accumulators[seat] = &accumulator_for(member, instruction);
  issued.accumulators[seat]->last_use = member.issued;
  issued.after.keep_only(warp.clock);
  issued.times[seat] = warp.time;
  warp.tick();
}

void commit_wgmma(Warp& warp) {
  Member& member = member_of(warp);
  member.group_ends.push_back(member.issued);
}

void begin_wgmma_wait(Warp& warp, size_t pending_groups) {
  Member& member = member_of(warp);
  if (member.issued > (member.group_ends.empty() ? member.awaited : member.group_ends.back())) {
    die("wgmma_wait follows wgmma with no wgmma_commit between");
  }
  for (; member.group_ends.size() > pending_groups; member.group_ends.pop_front()) {
    member.awaited = member.group_ends.front();
  }
}

bool end_wgmma_wait(Warp& warp) {
  Warpgroup& group = warpgroup_of(warp);
  Member& member = member_of(warp);
  if (std::ranges::any_of(group.members,
                          [&](const Member& other) { return other.issued < member.awaited; })) {
    return false;
  }
  while (group.computed < member.awaited) compute_next(group, warp);
  warp.clock.learn(group.ended);
  member.accumulators.remove_if([&](Accumulator& accumulator) {
    if (accumulator.last_use > member.awaited) return false;
    deliver(accumulator);
    member.delivered.push_back(accumulator.registers[member.witness->lane]);
    return true;
  });
  return true;
}

void check_no_wgmma_is_pending(const Warp& warp) {
  const Warpgroup* group = warp.block->warpgroups[warp.number / kGroupWarps].get();
  if (group == nullptr) return;
  const Member& member = group->members[warp.number % kGroupWarps];
  if (member.awaited < member.issued) die("warp %d returns while its wgmma is pending", warp.number);
}

}  // namespace tenon::emulation
