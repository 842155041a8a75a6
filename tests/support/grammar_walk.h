#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/random.h"
#include "grammar/budget.h"
#include "grammar/compile.h"

namespace tenon::testing {

// Follows a format's masks as a sequence does, with dice in place of a model.
class GrammarWalker {
 public:
  enum class Ending : uint8_t { kComplete, kCutOff, kDeadEnd };
  struct Walk {
    std::string text;
    Ending ending = Ending::kCutOff;
  };

  explicit GrammarWalker(const std::filesystem::path& folder) : tokenizer_(folder) {
    for (TokenId token = 0; token < tokenizer_.size(); ++token)
      bytes_.push_back(tokenizer_.token_bytes(token));
  }

  // Throws GrammarError or OverBudget.
  void compile(grammar::Format::Kind kind, std::string text, std::chrono::nanoseconds most_time) {
    const grammar::Source source{{{kind, std::move(text)}}, {{.exits = {{.next = 1}}}, {.may_end = true}}};
    compiled_ = translator_.compile(source, most_time, never_);
  }

  bool can_write(std::string_view text) const {
    const auto matcher = compiled_->make_matcher();
    auto outlook = matcher->advance({}, kStepTime);
    for (const TokenId token : tokenizer_.encode(text, false)) {
      if (!grammar::allows(outlook->tokens, token)) return false;
      outlook = matcher->advance({&token, 1}, kStepTime);
    }
    return outlook->may_end;
  }

  // Throws OverBudget.
  Walk walk(uint64_t seed, int most_tokens) const {
    Walk walk;
    const auto matcher = compiled_->make_matcher();
    auto outlook = matcher->advance({}, kStepTime);
    uint64_t rolls = 0;
    const auto roll = [&](size_t sides) { return random_at(seed, rolls++) % sides; };
    for (int step = 0; step < most_tokens; ++step) {
      // Few tokens are JSON's punctuation, so a fair choice would seldom end a string.
      const std::string_view favourites = kFavourites.at(roll(kFavourites.size()));
      std::vector<TokenId> allowed;
      std::vector<TokenId> favoured;
      for (TokenId token = 0; token < std::ssize(bytes_); ++token) {
        if (!grammar::allows(outlook->tokens, token)) continue;
        allowed.push_back(token);
        if (bytes_[token].find_first_not_of(favourites) == std::string::npos) favoured.push_back(token);
      }
      if (allowed.empty() || (outlook->may_end && roll(2) == 0)) {
        walk.ending = outlook->may_end ? Ending::kComplete : Ending::kDeadEnd;
        break;
      }
      const std::vector<TokenId>& choices = favoured.empty() ? allowed : favoured;
      const TokenId token = choices[roll(choices.size())];
      walk.text += bytes_[token];
      outlook = matcher->advance({&token, 1}, kStepTime);
    }
    return walk;
  }

 private:
  static constexpr std::chrono::seconds kStepTime{1};
  static constexpr std::array<std::string_view, 6> kFavourites{
      "", "\"]}", "\"]},:", "\\\"nu", "abcx019.-", "\",:[{"};

  Tokenizer tokenizer_;
  grammar::Translator translator_{tokenizer_, tokenizer_.size()};
  std::vector<std::string> bytes_;
  std::atomic<bool> never_ = false;
  std::shared_ptr<const grammar::Compiled> compiled_;
};

}  // namespace tenon::testing
