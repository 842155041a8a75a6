#pragma once

#include <algorithm>
#include <cmath>
#include "engine/speculation/drafter.h"

namespace tenon {

// What has been learned of one sequence's draft tokens, from a source whose every token has a cost.
class DraftOdds {
 public:
  // How many tokens, of at most `most`, are worth `cost` each to a sequence of this length.
  int offer(int length, int most, float cost) {
    last_offer_ = length;
    int count = 0;
    while (count < most && std::pow(chance_, count + 1) >= cost) ++count;
    if (count == 0) return length >= paused_until_ ? 1 : 0;
    pause_ = kFirstPause;
    return count;
  }

  void review(int unverified, int accepted) {
    for (int draft_token = 0; draft_token < accepted; ++draft_token) observe(chance_, true);
    if (accepted == unverified) return;
    observe(chance_, false);
    paused_until_ = last_offer_ + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
  }

 private:
  static constexpr int kFirstPause = 8;
  static constexpr int kLongestPause = 256;

  float chance_ = 0.75F;  // that a draft token is right
  // Once drafting does not pay, it is tried again after pauses that double.
  int pause_ = kFirstPause;
  int paused_until_ = 0;  // a length
  int last_offer_ = 0;    // likewise
};

}  // namespace tenon
