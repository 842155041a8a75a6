#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "base/token.h"

namespace tenon {

using BlockId = int32_t;

// Layers of one group share a block table. Each group has blocks of its own, numbered from zero.
enum class CacheGroup : uint8_t { kSelf, kCross, kDraft };

template <typename T>
struct PerCacheGroup {
  std::array<T, 3> values{};

  T& operator[](CacheGroup group) { return values[static_cast<size_t>(group)]; }
  const T& operator[](CacheGroup group) const { return values[static_cast<size_t>(group)]; }
  bool operator==(const PerCacheGroup&) const = default;
};

// One position of one sequence.
struct StepRow {
  TokenId token = 0;  // or embedded_row(i)
  int position = 0;
  int sequence = 0;

  bool operator==(const StepRow&) const = default;
};

// Stands in place of a token for a row whose input is row `index` of Step::embeddings. Its own inverse.
constexpr int embedded_row(int index) { return -1 - index; }

struct StepSequence {
  Range rows;                       // consecutive positions
  PerCacheGroup<int> block_tables;  // where each begins in Step::blocks

  bool operator==(const StepSequence&) const = default;
};

// All that the ranks need to run one step. It holds no pointers, so it can be sent anywhere.
struct Step {
  std::vector<StepRow> rows;
  std::vector<StepSequence> sequences;
  std::vector<BlockId> blocks;
  std::vector<int> logit_rows;  // the rows whose logits are wanted; any number for each sequence
  std::vector<float> embeddings;

  const BlockId* block_table(int sequence, CacheGroup group) const {
    return blocks.data() + sequences[sequence].block_tables[group];
  }
  bool operator==(const Step&) const = default;
};

// For processes of the same build: the bytes are in the machine's order.
std::vector<std::byte> serialize(const Step& step);
Step deserialize_step(std::span<const std::byte> bytes);

}  // namespace tenon
