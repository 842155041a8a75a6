#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

// Which tokens Whisper may write next, and what the timestamps among them mean. Times are in mel frames.
namespace tenon {

constexpr int kFramesPerSecond = 100;
constexpr int kFramesPerTimestamp = 2;

// The vocabulary is text, `end_of_text`, control tokens that end with <|notimestamps|>, and timestamps.
struct WhisperRules {
  TokenId end_of_text = 0;
  TokenId first_timestamp = 0;
  std::vector<TokenId> suppressed;
  std::vector<TokenId> suppressed_at_start;
  std::optional<int> latest_first_timestamp;  // counted from `first_timestamp`

  bool is_text(TokenId token) const { return token < end_of_text; }
  bool is_timestamp(TokenId token) const { return token >= first_timestamp; }
};

// These rule out what may not follow `output`. Timestamps are constrained after the suppression.
void suppress_tokens(const WhisperRules& rules, std::span<const TokenId> output, std::span<float> logits);
void constrain_timestamps(const WhisperRules& rules, std::span<const TokenId> output,
                          std::span<float> logits);

// A stretch of speech, and the tokens from `first_token` up to `end_token` that spell it.
struct Segment {
  int start = 0;
  int end = 0;
  size_t first_token = 0;
  size_t end_token = 0;
};

struct WindowSplit {
  std::vector<Segment> segments;  // they cover a prefix of the tokens
  int advance = 0;                // where the next window begins; at least 1
};

// Cuts a window's output, without its end token, at each pair of timestamps. Speech that the window cuts
// short is left for the next one to hear again, unless `may_hear_again` is false.
WindowSplit split_window(const WhisperRules& rules, std::span<const TokenId> tokens, int frames,
                         bool may_hear_again);

// How many of an unfinished window's tokens its segments will cover, whatever follows them.
size_t count_settled(const WhisperRules& rules, std::span<const TokenId> tokens);

}  // namespace tenon
