#include "grammar/context_free.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/range.h"
#include "grammar/budget.h"
#include "grammar/utf8_place.h"

namespace tenon::grammar {
namespace {

constexpr uint64_t kBytesPerToken = 2048;
// Runs of white space take far more than other text. Sequences draw on a common reserve for that, so that the
// host pool need not be charged for the worst case.
constexpr int64_t kReserveBytes = int64_t{32} << 20;
constexpr int64_t kMaxOverdraft = kReserveBytes / 8;

xgrammar::TokenizerInfo token_table(const TokenTrie& tokens) {
  std::vector<std::string> bytes(tokens.size());
  for (TokenId token = 0; token < tokens.size(); ++token) {
    if (tokens.is_text(token)) bytes[token] = tokens.bytes_of(token);
  }
  // Stop tokens differ between requests, so the constraint sees to them.
  return {bytes, xgrammar::VocabType::RAW, tokens.size(), std::vector<int32_t>()};
}

}  // namespace

class Vocabulary {
 public:
  explicit Vocabulary(std::shared_ptr<const TokenTrie> trie)
      : tokens(std::move(trie)), table(token_table(*tokens)) {
    for (size_t place = 0; place < valid_at.size(); ++place) {
      valid_at.at(place).resize(ceil_div(tokens->size(), kMaskBits));
      for (TokenId token = 0; token < tokens->size(); ++token) {
        if (place_after(static_cast<Utf8Place>(place), tokens->bytes_of(token)) != Utf8Place::kInvalid)
          allow(valid_at.at(place), token);
      }
    }
  }

  std::shared_ptr<const TokenTrie> tokens;
  xgrammar::TokenizerInfo table;
  // XGrammar by itself allows surrogates and overlong forms.
  std::array<Mask, static_cast<size_t>(Utf8Place::kInvalid)> valid_at;
  // What all sequences hold beyond what they were charged.
  std::atomic<int64_t> overdrawn = 0;
};

namespace {

struct CompiledGrammar final : Compiled {
  CompiledGrammar(std::shared_ptr<Vocabulary> of, xgrammar::CompiledGrammar compiled, std::string marker)
      : vocabulary(std::move(of)), grammar(std::move(compiled)), awaited(std::move(marker)) {}

  std::unique_ptr<Matcher> make_matcher() const override;
  uint64_t bytes_per_token() const override { return kBytesPerToken; }

  std::shared_ptr<Vocabulary> vocabulary;
  xgrammar::CompiledGrammar grammar;
  std::string awaited;  // output is free up to the token that completes this
};

class GrammarMatcher final : public Matcher {
 public:
  explicit GrammarMatcher(const CompiledGrammar& compiled)
      : compiled_(compiled), vocabulary_(*compiled.vocabulary), has_begun_(compiled.awaited.empty()) {}
  ~GrammarMatcher() override { vocabulary_.overdrawn -= overdraft_; }
  GrammarMatcher(const GrammarMatcher&) = delete;
  GrammarMatcher& operator=(const GrammarMatcher&) = delete;

  std::shared_ptr<const Outlook> advance(std::span<const TokenId> tokens,
                                         std::chrono::nanoseconds most_cpu_time) override {
    const TokenTrie& trie = *vocabulary_.tokens;
    auto outlook = std::make_shared<Outlook>(Mask(vocabulary_.valid_at.front().size()));
    charged_ += static_cast<int64_t>(tokens.size() * kBytesPerToken);
    for (; !has_begun_ && !tokens.empty(); tokens = tokens.subspan(1)) {
      recent_.erase(0, recent_.size() - std::min(recent_.size(), compiled_.awaited.size()));
      has_begun_ = recent_.append(trie.bytes_of(tokens.front())).find(compiled_.awaited) != std::string::npos;
    }
    if (!has_begun_) {
      for (TokenId token = 0; token < trie.size(); ++token) allow(outlook->tokens, token);
      outlook->may_end = true;
      return outlook;
    }

    const int64_t credit =
        std::clamp(kReserveBytes - vocabulary_.overdrawn + overdraft_, overdraft_, kMaxOverdraft);
    const Budget budget({charged_ + credit - held_bytes_, most_cpu_time});
    follow(tokens, *outlook);
    held_bytes_ += budget.bytes();
    const int64_t overdraft = std::clamp<int64_t>(held_bytes_ - charged_, 0, kMaxOverdraft);
    vocabulary_.overdrawn += overdraft - std::exchange(overdraft_, overdraft);
    return outlook;
  }

 private:
  void follow(std::span<const TokenId> tokens, Outlook& outlook) {
    if (!matcher_) matcher_.emplace(compiled_.grammar);
    for (const TokenId token : tokens) {
      if (!matcher_->AcceptToken(token)) return;
      place_ = place_after(place_, vocabulary_.tokens->bytes_of(token));
    }
    Mask& mask = outlook.tokens;
    int64_t words = std::ssize(mask);
    DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    matcher_->FillNextTokenBitmask(&tensor);
    std::ranges::transform(mask, vocabulary_.valid_at.at(static_cast<size_t>(place_)), mask.begin(),
                           std::bit_and());
    outlook.may_end = matcher_->IsCompleted();
  }

  const CompiledGrammar& compiled_;
  Vocabulary& vocabulary_;
  std::optional<xgrammar::GrammarMatcher> matcher_;
  Utf8Place place_ = Utf8Place::kBetween;
  bool has_begun_;
  std::string recent_;
  int64_t charged_ = static_cast<int64_t>(bytes_per_sequence(vocabulary_.tokens->size()));
  int64_t held_bytes_ = 0;
  int64_t overdraft_ = 0;
};

std::unique_ptr<Matcher> CompiledGrammar::make_matcher() const {
  return std::make_unique<GrammarMatcher>(*this);
}

xgrammar::CompiledGrammar compile_text(const std::string& text, const Vocabulary& vocabulary) try {
  if (text.find('\0') != std::string::npos) throw GrammarError("it holds a NUL character");
  // Its cache lets equal rules share their work. It is not kept, since a budget may interrupt an update.
  xgrammar::GrammarCompiler compiler(vocabulary.table, /*max_threads=*/1, /*cache_enabled=*/true,
                                     kMaxCompileBytes / 2);
  // The compiler is given text, since it would print a Grammar and parse it again, which garbles "n\xe9e".
  if (text.find("::=") != std::string::npos) return compiler.CompileGrammar(text);
  // XGrammar passes over many of a schema's keywords without a word.
  if (text.find("%json") != std::string::npos) throw GrammarError("%json is not supported");
  return compiler.CompileLark(text);
} catch (const OverBudget&) {
  throw;
} catch (const std::exception& error) {
  // XGrammar puts the C++ condition that failed before its reason.
  std::string_view reason = error.what();
  constexpr std::string_view kEndOfCondition = " is false: ";
  if (const size_t end = reason.find(kEndOfCondition); end != std::string_view::npos) {
    reason.remove_prefix(end + kEndOfCondition.size());
  }
  // It goes on to say what it would do instead.
  for (const char* instead : {"; ignoring", "; falling back", ". It is ignored"}) {
    reason = reason.substr(0, reason.find(instead));
  }
  throw GrammarError("{:.500}", reason);
}

}  // namespace

std::shared_ptr<Vocabulary> make_vocabulary(std::shared_ptr<const TokenTrie> tokens) {
  return std::make_shared<Vocabulary>(std::move(tokens));
}

std::shared_ptr<Compiled> compile_context_free(const Source& source, std::shared_ptr<Vocabulary> vocabulary) {
  const Passage& first = source.passages.front();
  xgrammar::CompiledGrammar grammar = compile_text(source.formats.front().text, *vocabulary);
  return std::make_shared<CompiledGrammar>(
      std::move(vocabulary), std::move(grammar),
      first.filling == Passage::Filling::kAnyText ? first.exits.front().marker : "");
}

}  // namespace tenon::grammar
