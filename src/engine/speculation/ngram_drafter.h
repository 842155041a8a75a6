#pragma once

#include <array>
#include <unordered_map>

#include "engine/speculation/drafter.h"

namespace tenon {

// Proposes that a sequence goes on as it did the last time that it had its latest tokens. It keeps score of
// what it would have drafted, so it learns when to draft without spending a row.
class NgramDrafter final : public Drafter {
 public:
  // Matches have at least `shortest` tokens, and one of `longest` ends the search.
  NgramDrafter(int shortest, int longest, int vocab_size)
      : shortest_(shortest), longest_(longest), vocab_size_(vocab_size) {}

  int offer(const Turn& turn, float price) override;
  void draft(std::span<Turn> turns, Scheduler& scheduler) override;
  void forget(RequestId id) override { matches_.erase(id); }

 private:
  // The `length` tokens before position `seen` also come before position `source`.
  struct Match {
    int seen = 0;
    int source = 0;
    int length = 0;
    // That a match goes on for one more token, if it has 1, 2, 3, 4, 5 to 7, or more.
    std::array<float, 6> chances{0.15F, 0.3F, 0.45F, 0.55F, 0.7F, 0.85F};

    float& chance_after(int tokens);
  };

  void follow(std::span<const TokenId> tokens, Match& match) const;
  void look_up(std::span<const TokenId> tokens, Match& match) const;

  int shortest_;
  int longest_;
  int vocab_size_;
  std::unordered_map<RequestId, Match> matches_;
};

}  // namespace tenon
