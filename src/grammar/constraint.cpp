#include "grammar/constraint.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "grammar/budget.h"
#include "grammar/matcher.h"

namespace tenon::grammar {
namespace {

using std::chrono::nanoseconds;

constexpr float kBanned = -std::numeric_limits<float>::infinity();
// A mask ordinarily takes under a millisecond. Unused time is saved up.
constexpr nanoseconds kMaxStepTime = std::chrono::seconds(1);
constexpr nanoseconds kTimePerStep = std::chrono::milliseconds(100);
constexpr nanoseconds kSlowStepTime = std::chrono::milliseconds(10);

constexpr const char* kDeadEnd = "The output format cannot be completed with this model's tokens";
constexpr const char* kAllBanned =
    "allowed_token_ids and bad_words leave no token that the output format allows";
constexpr const char* kTooAmbiguous =
    "The output format takes too much time or memory to follow. Make its grammar less ambiguous";

class GrammarMask final : public TokenMask {
 public:
  explicit GrammarMask(std::shared_ptr<Rules> rules)
      : rules_(std::move(rules)), matcher_(rules_->grammar->make_matcher()) {}

  void append(TokenId token) override {
    const auto is_in = [&](const std::vector<TokenId>& tokens) {
      return std::ranges::count(tokens, token) > 0;
    };
    has_ended_ |=
        outlook_ && outlook_->may_end && (is_in(rules_->stop_tokens) || is_in(rules_->filler_tokens));
    if (has_ended_) return;
    pending_.push_back(token);
    outlook_.reset();
  }

  bool prepare_if_quick() override {
    if (outlook_ || rules_->failure != nullptr) return true;
    outlook_ = matcher_->advance_if_known(pending_);
    if (outlook_) pending_.clear();
    return outlook_ != nullptr;
  }

  void prepare() override {
    if (rules_->failure != nullptr) return;
    const nanoseconds start = thread_time();
    try {
      outlook_ = matcher_->advance(std::exchange(pending_, {}), time_left_);
    } catch (const std::exception&) {
      rules_->failure = kTooAmbiguous;
    }
    const nanoseconds elapsed = thread_time() - start;
    if (elapsed > time_left_) rules_->failure = kTooAmbiguous;
    time_left_ = std::min(time_left_ - elapsed + kTimePerStep, kMaxStepTime);
    rules_->is_slow = elapsed > kSlowStepTime;
  }

  bool is_slow() const override { return rules_->is_slow; }

  void apply(std::span<float> logits) const {
    if (rules_->failure != nullptr) return;
    Mask mask = has_ended_ ? Mask(outlook_->tokens.size()) : outlook_->tokens;
    for (const TokenId token : rules_->stop_tokens) {
      if (!outlook_->may_end) mask[token / kMaskBits] &= ~(1U << (token % kMaskBits));
    }
    for (const std::vector<TokenId>* tokens : {&rules_->stop_tokens, &rules_->filler_tokens}) {
      for (const TokenId token : *tokens) {
        if (outlook_->may_end) allow(mask, token);
      }
    }
    ban_others(mask, logits);
    if (!all_banned(logits)) return;
    // min_tokens and other bans give way where the text is complete.
    const bool is_stuck = std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
    for (const std::vector<TokenId>* tokens : {&rules_->stop_tokens, &rules_->filler_tokens}) {
      for (const TokenId token : *tokens) logits[token] = outlook_->may_end ? 0 : kBanned;
    }
    if (all_banned(logits)) rules_->failure = is_stuck ? kDeadEnd : kAllBanned;
  }

 private:
  static void ban_others(const Mask& mask, std::span<float> logits) {
    for (size_t first = 0; first < logits.size(); first += kMaskBits) {
      const uint32_t word = mask[first / kMaskBits];
      const std::span<float> part = logits.subspan(first, std::min<size_t>(kMaskBits, logits.size() - first));
      if (word == 0) {
        std::ranges::fill(part, kBanned);
        continue;
      }
      for (uint32_t out = ~word; out != 0 && std::cmp_less(std::countr_zero(out), part.size());
           out &= out - 1) {
        part[std::countr_zero(out)] = kBanned;
      }
    }
  }

  static bool all_banned(std::span<const float> logits) {
    return std::ranges::all_of(logits, [](float logit) { return logit == kBanned; });
  }

  std::shared_ptr<Rules> rules_;
  std::unique_ptr<Matcher> matcher_;
  std::vector<TokenId> pending_;
  std::shared_ptr<const Outlook> outlook_;  // null while any token is pending
  nanoseconds time_left_ = kMaxStepTime;
  bool has_ended_ = false;
};

}  // namespace

void constrain(Request& sequence, std::shared_ptr<Rules> rules) {
  const auto mask = std::make_shared<GrammarMask>(std::move(rules));
  sequence.mask = mask;
  sequence.constraint = [mask](std::span<const TokenId> /*output*/, std::span<float> logits) {
    mask->apply(logits);
  };
}

uint64_t bytes_of(const Rules& rules, uint64_t sequences, int logits) {
  return rules.grammar->bytes + sequences * bytes_per_sequence(logits);
}

uint64_t bytes_per_token(const Rules& rules) { return rules.grammar->bytes_per_token(); }

}  // namespace tenon::grammar
