#include "frontend/speech/whisper_rules.h"

#include <gtest/gtest.h>

#include "base/random.h"

namespace tenon {
namespace {

// Any tokens at all, since nothing constrains timestamps in a window that was asked to have none.
TEST(WhisperRules, AWindowAlwaysAdvancesAndKeepsWhatWasSettled) {
  const WhisperRules rules{.end_of_text = 8, .first_timestamp = 10};
  for (uint64_t seed = 0; seed < 5000; ++seed) {
    uint64_t rolls = 0;
    const auto below = [&](int limit) { return static_cast<int>(random_at(seed, rolls++) % limit); };
    std::vector<TokenId> tokens(below(10));
    for (TokenId& token : tokens) token = below(20);
    const int frames = 1 + below(24);
    const bool may_hear_again = below(2) == 0;

    const WindowSplit split = split_window(rules, tokens, frames, may_hear_again);
    ASSERT_TRUE(split.advance >= 1 && split.advance <= frames);
    size_t covered = 0;
    for (const Segment& segment : split.segments) {
      ASSERT_TRUE(segment.first_token == covered && segment.end_token > covered);
      ASSERT_TRUE(segment.start >= 0 && segment.end <= frames);
      covered = segment.end_token;
    }
    ASSERT_LE(covered, tokens.size());
    ASSERT_TRUE(may_hear_again || (covered == tokens.size() && split.advance == frames));
    for (size_t size = 0; size <= tokens.size(); ++size) {
      ASSERT_LE(count_settled(rules, std::span(tokens).first(size)), covered);
    }
  }
}

}  // namespace
}  // namespace tenon
