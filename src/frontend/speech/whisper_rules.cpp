#include "frontend/speech/whisper_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

void forbid(std::span<float> logits) { std::ranges::fill(logits, kNever); }

// Whether the timestamps together are likelier than any one other token.
bool favours_timestamp(std::span<const float> others, std::span<const float> timestamps) {
  const double best = std::ranges::max(others);
  if (best == kNever) return false;
  double odds = 0;
  for (const float logit : timestamps) odds += std::exp(logit - best);
  return odds > 1;
}

// The last timestamp, counted from the first in the vocabulary.
std::optional<int> last_timestamp(const WhisperRules& rules, std::span<const TokenId> tokens) {
  for (size_t i = tokens.size(); i-- > 0;) {
    if (rules.is_timestamp(tokens[i])) return tokens[i] - rules.first_timestamp;
  }
  return std::nullopt;
}

// Whether the token at `index` opens a segment straight after the one before it has closed another.
bool completes_pair(const WhisperRules& rules, std::span<const TokenId> tokens, size_t index) {
  return index > 0 && rules.is_timestamp(tokens[index]) && rules.is_timestamp(tokens[index - 1]);
}

bool ends_by_closing(const WhisperRules& rules, std::span<const TokenId> tokens) {
  return tokens.size() >= 2 && rules.is_timestamp(tokens.back()) &&
         !completes_pair(rules, tokens, tokens.size() - 1);
}

}  // namespace

void suppress_tokens(const WhisperRules& rules, std::span<const TokenId> output, std::span<float> logits) {
  for (const TokenId token : rules.suppressed) logits[token] = kNever;
  if (!output.empty()) return;
  for (const TokenId token : rules.suppressed_at_start) logits[token] = kNever;
}

void constrain_timestamps(const WhisperRules& rules, std::span<const TokenId> output,
                          std::span<float> logits) {
  const std::span<float> others = logits.first(rules.first_timestamp);
  const std::span<float> timestamps = logits.subspan(rules.first_timestamp);
  if (output.empty()) {
    forbid(others);
    if (const auto latest = rules.latest_first_timestamp; latest && *latest < std::ssize(timestamps)) {
      forbid(timestamps.subspan(*latest + 1));
    }
    return;
  }
  others.back() = kNever;  // <|notimestamps|>
  const bool has_closed = ends_by_closing(rules, output);
  if (has_closed) {
    forbid(logits.first(rules.end_of_text));
  } else if (rules.is_timestamp(output.back())) {
    forbid(timestamps);
  }
  // Time never runs backwards, and a segment may open where the last one closed but not close where it
  // opened.
  if (const auto last = last_timestamp(rules, output)) forbid(timestamps.first(*last + (has_closed ? 0 : 1)));
  if (favours_timestamp(others, timestamps)) forbid(others);
}

WindowSplit split_window(const WhisperRules& rules, std::span<const TokenId> tokens, int frames,
                         bool may_hear_again) {
  const auto time_of = [&](size_t index) {
    return std::clamp((tokens[index] - rules.first_timestamp) * kFramesPerTimestamp, 0, frames);
  };
  WindowSplit split{.advance = frames};
  size_t first = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (!completes_pair(rules, tokens, i)) continue;
    split.segments.push_back({time_of(first), time_of(i - 1), first, i});
    first = i;
  }

  if (split.segments.empty()) {
    const int last = last_timestamp(rules, tokens).value_or(0) * kFramesPerTimestamp;
    if (!tokens.empty())
      split.segments.push_back({0, last > 0 ? std::min(last, frames) : frames, 0, tokens.size()});
  } else if (ends_by_closing(rules, tokens)) {
    split.segments.push_back({time_of(first), time_of(tokens.size() - 1), first, tokens.size()});
  } else if (Segment& last = split.segments.back(); may_hear_again && last.end > 0) {
    ++last.end_token;  // transformers keeps both timestamps of the last pair
    split.advance = last.end;
  } else {
    split.segments.push_back({time_of(first), frames, first, tokens.size()});
  }
  return split;
}

size_t count_settled(const WhisperRules& rules, std::span<const TokenId> tokens) {
  for (size_t i = tokens.size(); i-- > 0;) {
    if (completes_pair(rules, tokens, i)) return i + 1;
  }
  return tokens.size();
}

}  // namespace tenon
