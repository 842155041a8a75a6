#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "engine/block_hash.h"
#include "engine/request.h"
#include "graph/step.h"

namespace tenon {

// One request as the scheduler sees it: ids and counts.
struct Sequence {
  RequestId id = 0;  // in order of arrival
  int64_t priority = 0;
  std::vector<TokenId> tokens;  // known so far: the prompt, then the output
  // The positions whose logits are still wanted to score the prompt. They cannot come from the cache.
  Range unscored;
  BlockHash root{};

  int scheduled = 0;  // tokens in the cache, or in a step that is under way
  int steps_outstanding = 0;
  bool removed = false;
  std::optional<int> cached_tokens;  // at its first admission
  std::vector<BlockId> blocks;
  std::vector<BlockHash> hashes;  // of its full blocks, as far as they have been needed

  int known() const { return static_cast<int>(tokens.size()); }
  // Lower goes first, and is preempted last.
  std::pair<int64_t, RequestId> order() const { return {priority, id}; }
};

}  // namespace tenon
