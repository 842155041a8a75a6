#include "grammar/language_matcher.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <set>

#include "grammar/budget.h"

namespace tenon::grammar {
namespace {

using State = Automaton::State;

constexpr int64_t kKeptBytes = int64_t{16} << 20;
// For one token, beyond what its automaton has already.
constexpr int64_t kMaxStepBytes = int64_t{16} << 20;

struct Built {
  explicit Built(const std::shared_ptr<const Language>& of) : language(of), automaton(*of) {}

  std::weak_ptr<const Language> language;
  Automaton automaton;
  boost::unordered_flat_map<State, std::shared_ptr<const Outlook>> outlooks;
  int64_t bytes = int64_t{16} << 10;
};

}  // namespace

// A matcher has an automaton to itself while it works, as a list of one.
class Automata {
 public:
  std::list<Built> borrow(const std::shared_ptr<const Language>& language) {
    const std::scoped_lock lock(mutex_);
    std::list<Built> borrowed;
    const auto found = std::ranges::find_if(idle_, [&](const Built& built) {
      return !built.language.owner_before(language) && !language.owner_before(built.language);
    });
    if (found == idle_.end()) return borrowed;
    bytes_ -= found->bytes;
    borrowed.splice(borrowed.end(), idle_, found);
    return borrowed;
  }

  void give_back(std::list<Built> borrowed) {
    if (borrowed.front().bytes > kKeptBytes / 2) return;
    const std::scoped_lock lock(mutex_);
    bytes_ += borrowed.front().bytes;
    idle_.splice(idle_.begin(), borrowed);
    // Those that are dropped are freed once the mutex is released.
    while (bytes_ > kKeptBytes) {
      bytes_ -= idle_.back().bytes;
      borrowed.splice(borrowed.end(), idle_, std::prev(idle_.end()));
    }
  }

 private:
  std::mutex mutex_;
  std::list<Built> idle_;  // the latest first
  int64_t bytes_ = 0;
};

namespace {

struct CompiledLanguage final : Compiled {
  std::unique_ptr<Matcher> make_matcher() const override;

  std::shared_ptr<const Language> language;
  std::shared_ptr<const TokenTrie> tokens;
  std::shared_ptr<Automata> automata;
  std::vector<TokenId> marker_tokens;     // the special ones that markers may be written with
  std::vector<TokenId> delimiter_tokens;  // and those that values may be
};

class LanguageMatcher final : public Matcher {
 public:
  explicit LanguageMatcher(const CompiledLanguage& compiled)
      : compiled_(compiled), tokens_(*compiled.tokens) {}

  std::shared_ptr<const Outlook> advance(std::span<const TokenId> tokens,
                                         std::chrono::nanoseconds most_cpu_time) override {
    std::list<Built> borrowed = compiled_.automata->borrow(compiled_.language);
    if (borrowed.empty()) borrowed.emplace_back(compiled_.language);
    Built& built = borrowed.front();
    std::shared_ptr<const Outlook> outlook;
    {
      const Budget budget({kMaxStepBytes, most_cpu_time});
      State state = resume(built.automaton);
      for (const TokenId token : tokens) state = after(built.automaton, state, token, &Automaton::next);
      const State alike = built.automaton.alike_for(state, tokens_.longest_token());
      if (!built.outlooks.contains(alike)) built.outlooks[alike] = outlook_of(built.automaton, alike);
      outlook = built.outlooks[alike];
      built.bytes += budget.bytes();
      pause(built.automaton, state);
    }
    compiled_.automata->give_back(std::move(borrowed));
    if (sizeof(int) * saved_.capacity() > bytes_per_sequence(tokens_.size())) throw OverBudget("memory");
    return outlook;
  }

  std::shared_ptr<const Outlook> advance_if_known(std::span<const TokenId> tokens) override {
    std::list<Built> borrowed = compiled_.automata->borrow(compiled_.language);
    if (borrowed.empty()) return nullptr;
    Built& built = borrowed.front();
    std::shared_ptr<const Outlook> outlook;
    State state = resume(built.automaton);
    for (const TokenId token : tokens) state = after(built.automaton, state, token, &Automaton::known_next);
    if (state != Automaton::kUnknown) {
      const auto found = built.outlooks.find(built.automaton.alike_for(state, tokens_.longest_token()));
      if (found != built.outlooks.end()) outlook = found->second;
    }
    if (outlook) pause(built.automaton, state);
    compiled_.automata->give_back(std::move(borrowed));
    return outlook;
  }

 private:
  State resume(Automaton& automaton) const {
    return saved_.empty() ? automaton.start() : automaton.restore(saved_);
  }

  void pause(const Automaton& automaton, State state) {
    saved_.clear();
    automaton.save(state, saved_);
  }

  template <typename Next>
  State after(Automaton& automaton, State state, TokenId token, Next next) const {
    for (const char byte : tokens_.bytes_of(token)) {
      if (state != Automaton::kUnknown) state = (automaton.*next)(state, byte);
    }
    return state;
  }

  std::shared_ptr<const Outlook> outlook_of(Automaton& automaton, State state) const {
    Outlook outlook{tokens_.tokens_after(automaton, state), automaton.may_end(state)};
    if (automaton.takes_any_text(state)) tokens_.allow_all_but_text(outlook.tokens);
    for (const TokenId token : compiled_.marker_tokens) {
      const State markers = automaton.only_markers(state);
      if (after(automaton, markers, token, &Automaton::next) != Automaton::kDead)
        allow(outlook.tokens, token);
    }
    for (const TokenId token : compiled_.delimiter_tokens) {
      if (after(automaton, state, token, &Automaton::next) != Automaton::kDead) allow(outlook.tokens, token);
    }
    return std::make_shared<Outlook>(std::move(outlook));
  }

  const CompiledLanguage& compiled_;
  const TokenTrie& tokens_;
  Automaton::Saved saved_;
};

std::unique_ptr<Matcher> CompiledLanguage::make_matcher() const {
  return std::make_unique<LanguageMatcher>(*this);
}

}  // namespace

std::shared_ptr<Automata> make_automata() { return std::make_shared<Automata>(); }

std::shared_ptr<Compiled> compiled_from(Language language, std::shared_ptr<const TokenTrie> tokens,
                                        std::shared_ptr<Automata> automata) {
  auto compiled = std::make_shared<CompiledLanguage>();
  std::set<std::string_view> markers;
  for (const Passage& passage : language.passages) {
    for (const Passage::Exit& exit : passage.exits) {
      if (!exit.marker.empty()) markers.insert(exit.marker);
    }
  }
  for (TokenId token = 0; !markers.empty() && token < tokens->size(); ++token) {
    if (tokens->is_text(token) || tokens->bytes_of(token).empty()) continue;
    const auto spells = [&](std::string_view marker) {
      return marker.find(tokens->bytes_of(token)) != marker.npos;
    };
    if (std::ranges::any_of(markers, spells)) compiled->marker_tokens.push_back(token);
    if (std::ranges::count(language.delimiters, tokens->bytes_of(token)) > 0)
      compiled->delimiter_tokens.push_back(token);
  }
  compiled->language = std::make_shared<const Language>(std::move(language));
  compiled->tokens = std::move(tokens);
  compiled->automata = std::move(automata);
  return compiled;
}

}  // namespace tenon::grammar
