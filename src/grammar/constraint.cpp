#include "grammar/constraint.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "grammar/budget.h"
#include "grammar/compile.h"

namespace tenon::grammar {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();
constexpr int kWordBits = 32;
// The whole batch waits for a step, which ordinarily takes under a millisecond. Unused time is saved up.
constexpr std::chrono::nanoseconds kMaxStepTime = std::chrono::seconds(1);
constexpr std::chrono::nanoseconds kTimePerStep = std::chrono::milliseconds(100);

// Runs of white space take far more than other text. Sequences draw on a common reserve for that, so that the
// host pool need not be charged for the worst case.
constexpr int64_t kReserveBytes = int64_t{32} << 20;
constexpr int64_t kMaxOverdraft = kReserveBytes / 8;

constexpr const char* kDeadEnd = "The output format cannot be completed with this model's tokens";
constexpr const char* kTooAmbiguous =
    "The output format takes too much time or memory to follow. Make its grammar less ambiguous";

class Matcher {
 public:
  explicit Matcher(std::shared_ptr<Rules> rules) : rules_(std::move(rules)), begun_(!rules_->begins_after) {}

  ~Matcher() { *rules_->grammar->overdrawn -= overdraft_; }
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  void apply(std::span<const TokenId> output, std::span<float> logits) {
    for (; !begun_ && seen_ < output.size(); ++seen_) begun_ = output[seen_] == rules_->begins_after;
    if (!begun_ || rules_->failure != nullptr) return;
    try {
      const auto charged = static_cast<int64_t>(bytes_per_sequence(static_cast<int>(logits.size())) +
                                                output.size() * kBytesPerToken);
      std::atomic<int64_t>& overdrawn = *rules_->grammar->overdrawn;
      const int64_t credit = std::clamp(kReserveBytes - overdrawn + overdraft_, overdraft_, kMaxOverdraft);
      const Budget budget({charged + credit - held_bytes_, time_left_});
      if (!advance(output) || !mask_logits(logits)) rules_->failure = kDeadEnd;
      if (budget.elapsed() > time_left_) rules_->failure = kTooAmbiguous;
      time_left_ = std::min(time_left_ - budget.elapsed() + kTimePerStep, kMaxStepTime);
      held_bytes_ += budget.bytes();
      const int64_t overdraft = std::clamp<int64_t>(held_bytes_ - charged, 0, kMaxOverdraft);
      overdrawn += overdraft - std::exchange(overdraft_, overdraft);
    } catch (const std::exception&) {
      rules_->failure = kTooAmbiguous;
    }
  }

 private:
  bool advance(std::span<const TokenId> output) {
    if (!matcher_) matcher_.emplace(rules_->grammar->grammar);
    for (; seen_ < output.size(); ++seen_) {
      ended_ |= matcher_->IsCompleted() && std::ranges::count(rules_->filler_tokens, output[seen_]) > 0;
      if (ended_) continue;
      if (!matcher_->AcceptToken(output[seen_])) return false;
      place_ = vocabulary().place_after(place_, output[seen_]);
    }
    return true;
  }

  // False if the grammar allows no token.
  bool mask_logits(std::span<float> logits) {
    fill_mask(static_cast<int>(logits.size()));
    const bool is_complete = matcher_->IsCompleted();
    if (is_complete) {
      for (const TokenId token : rules_->stop_tokens) allow(token);
      for (const TokenId token : rules_->filler_tokens) allow(token);
    }
    if (std::ranges::all_of(mask_, [](uint32_t word) { return word == 0; })) return false;

    for (size_t first = 0; first < logits.size(); first += kWordBits) {
      const uint32_t word = mask_[first / kWordBits];
      const std::span<float> part = logits.subspan(first, std::min<size_t>(kWordBits, logits.size() - first));
      if (word == 0) {
        std::ranges::fill(part, kBanned);
        continue;
      }
      for (uint32_t out = ~word; out != 0 && std::cmp_less(std::countr_zero(out), part.size());
           out &= out - 1) {
        part[std::countr_zero(out)] = kBanned;
      }
    }
    if (!is_complete) ban_stop_tokens(logits);
    // The grammar overrules allowed_token_ids and bad_words where they leave it nothing.
    if (all_banned(logits)) {
      for (TokenId token = 0; token < std::ssize(logits); ++token)
        logits[token] = allows(token) ? 0 : kBanned;
      if (!is_complete) ban_stop_tokens(logits);
    }
    // The only way on may have been a stop token that is also text.
    return !all_banned(logits);
  }

  void fill_mask(int tokens) {
    mask_.assign(xgrammar::GetBitmaskSize(tokens), 0);
    if (ended_) return;
    int64_t words = std::ssize(mask_);
    DLTensor tensor{mask_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    matcher_->FillNextTokenBitmask(&tensor);
    vocabulary().keep_valid(place_, rules_->grammar->is_json, mask_);
  }

  const Vocabulary& vocabulary() const { return *rules_->grammar->vocabulary; }

  void ban_stop_tokens(std::span<float> logits) const {
    for (const TokenId token : rules_->stop_tokens) logits[token] = kBanned;
  }

  static bool all_banned(std::span<const float> logits) {
    return std::ranges::all_of(logits, [](float logit) { return logit == kBanned; });
  }

  static uint32_t bit(TokenId token) { return 1U << (token % kWordBits); }
  void allow(TokenId token) { mask_[token / kWordBits] |= bit(token); }
  bool allows(TokenId token) const { return (mask_[token / kWordBits] & bit(token)) != 0; }

  std::shared_ptr<Rules> rules_;
  std::optional<xgrammar::GrammarMatcher> matcher_;  // made late, so that a waiting sequence holds nothing
  std::vector<uint32_t> mask_;
  Utf8Place place_ = Utf8Place::kBetween;
  size_t seen_ = 0;  // tokens of output
  int64_t held_bytes_ = 0;
  int64_t overdraft_ = 0;
  std::chrono::nanoseconds time_left_ = kMaxStepTime;
  bool begun_;
  bool ended_ = false;
};

}  // namespace

uint64_t bytes_per_sequence(int logits) { return (uint64_t{256} << 10) + uint64_t{4} * logits; }

Constraint make_constraint(std::shared_ptr<Rules> rules) {
  return [matcher = std::make_shared<Matcher>(std::move(rules))](
             std::span<const TokenId> output, std::span<float> logits) { matcher->apply(output, logits); };
}

}  // namespace tenon::grammar
