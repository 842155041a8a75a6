#include "engine/speculation/ngram_drafter.h"

#include <algorithm>

#include "plan/options.h"

namespace tenon {
namespace {

// A longer match is taken to say no more than this one.
constexpr int kLongMatch = 8;

// How many of the last tokens, up to `most`, also come before position `source`.
int match_length(std::span<const TokenId> tokens, int source, int most) {
  int length = 0;
  while (length < std::min(most, source) && tokens[source - 1 - length] == tokens[tokens.size() - 1 - length])
    ++length;
  return length;
}

}  // namespace

float& NgramDrafter::Match::chance_after(int tokens) {
  return tokens >= kLongMatch ? chances.back() : chances[std::min(tokens, 5) - 1];
}

// The latest of the longest. It needs no index: a scan reads 4 bytes for each position, in a step whose
// attention reads thousands.
void NgramDrafter::look_up(std::span<const TokenId> tokens, Match& match) const {
  match.length = 0;
  const TokenId last = tokens.back();
  for (int source = static_cast<int>(tokens.size()) - 1; source > 0; --source) {
    if (tokens[source - 1] != last) continue;
    const int length = match_length(tokens, source, std::max(longest_, kLongMatch));
    if (length < shortest_ || length <= match.length) continue;
    match.source = source;
    match.length = length;
    if (length >= longest_) return;
  }
}

void NgramDrafter::follow(std::span<const TokenId> tokens, Match& match) const {
  const auto known = static_cast<int>(tokens.size());
  // More than a step can add: the sequence is new, or has been in a batch too large to draft for.
  if (match.seen == 0 || known - match.seen > SpeculationOptions::kMostTokens + 1) {
    match.seen = known - 1;
    match.length = 0;
  }
  for (; match.seen < known; ++match.seen) {
    if (match.length > 0) {
      const bool goes_on = tokens[match.source++] == tokens[match.seen];
      observe(match.chance_after(match.length), goes_on);
      match.length = goes_on ? match.length + 1 : 0;
    }
    if (match.length < longest_) look_up(tokens.first(match.seen + 1), match);
  }
}

int NgramDrafter::offer(const Turn& turn, float price) {
  Match& match = matches_[turn.sequence->id];
  follow(turn.sequence->tokens, match);
  if (match.length == 0) return 0;
  float chance = 1;
  for (int count = 0; count < turn.draft_tokens; ++count) {
    chance *= match.chance_after(match.length + count);
    if (chance < price) return count;
  }
  return turn.draft_tokens;
}

void NgramDrafter::draft(std::span<Turn> turns, Scheduler& scheduler) {
  for (Turn& turn : turns) {
    // The source may run on into the draft tokens themselves, which is how a short cycle repeats.
    const std::vector<TokenId>& tokens = turn.sequence->tokens;
    int source = matches_.at(turn.sequence->id).source;
    while (turn.is_open(scheduler) && tokens[source] < vocab_size_) turn.add(tokens[source++], scheduler);
  }
}

}  // namespace tenon
