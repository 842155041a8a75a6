#include "grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "grammar/source.h"
#include "text/tokenizer/utf8.h"

namespace tenon::grammar {
namespace {

constexpr int kMaxGroupDepth = 256;
constexpr int kUnbounded = -1;

struct Expression {
  enum class Kind : uint8_t { kCharacter, kAnchor, kSequence, kAlternatives, kRepeat };

  Kind kind = Kind::kSequence;
  std::vector<Expression> parts;
  CharSet set;
  int anchor = Nfa::kEpsilon;
  int least = 0;
  int most = kUnbounded;
};
using enum Expression::Kind;

Expression any_text() { return {kRepeat, {{.kind = kCharacter, .set = CharSet::all()}}}; }

// Adds paths between the two states, and none that enters `from` or leaves `to`.
void build(const Expression& expression, int from, int to, Nfa& nfa) {
  const auto follow = [&](const Expression& part) {
    const int next = nfa.add_state();
    build(part, std::exchange(from, next), next, nfa);
  };
  switch (expression.kind) {
    case kCharacter:
      return nfa.add_edge(from, expression.set, to);
    case kAnchor:
      return nfa.add_edge(from, expression.anchor, to);
    case kAlternatives:
      for (const Expression& part : expression.parts) build(part, from, to, nfa);
      return;
    case kSequence:
      if (expression.parts.empty()) break;
      for (const Expression& part : std::span(expression.parts).first(expression.parts.size() - 1))
        follow(part);
      return build(expression.parts.back(), from, to, nfa);
    case kRepeat:
      for (int count = 0; count < std::max(expression.least, expression.most); ++count) {
        if (count >= expression.least) nfa.add_edge(from, Nfa::kEpsilon, to);
        follow(expression.parts.front());
      }
      if (expression.most == kUnbounded) {
        follow({});
        build(expression.parts.front(), from, from, nfa);
      }
  }
  nfa.add_edge(from, Nfa::kEpsilon, to);
}

Nfa texts_of(std::vector<Expression> sequence) {
  Nfa nfa;
  build({kSequence, std::move(sequence)}, Nfa::kStart, Nfa::kAccept, nfa);
  return nfa.without_anchors();
}

// Readers differ on which characters are white space. \s stands for those that all agree on, and its
// opposite leaves out those that any counts.
struct Class {
  CharSet certain;
  CharSet disputed;

  Class operator|(const Class& other) const { return {certain | other.certain, disputed | other.disputed}; }
  Class operator~() const { return {~(certain | disputed), disputed & ~certain}; }
  std::optional<char32_t> only_character() const {
    const auto& ranges = certain.ranges();
    return ranges.size() == 1 && ranges[0].first == ranges[0].last ? std::optional(ranges[0].first)
                                                                   : std::nullopt;
  }
};

std::optional<Class> class_named(char32_t letter) {
  if (letter == 'D' || letter == 'W' || letter == 'S') return ~*class_named(letter - 'A' + 'a');
  if (letter == 'd') return Class{{{'0', '9'}}};
  if (letter == 'w') return Class{{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}};
  if (letter != 's') return std::nullopt;
  return Class{{{'\t', '\r'}, {' ', ' '}},
               {{0x1C, 0x1F},
                {0x85, 0x85},
                {0xA0, 0xA0},
                {0x1680, 0x1680},
                {0x2000, 0x200A},
                {0x2028, 0x2029},
                {0x202F, 0x202F},
                {0x205F, 0x205F},
                {0x3000, 0x3000},
                {0xFEFF, 0xFEFF}}};
}

class Parser {
 public:
  explicit Parser(std::string_view regex) : regex_(regex), rest_(regex) {}

  Nfa texts(Match match) {
    std::vector<Nfa> lookaheads = read_lookaheads(match);
    Expression whole = read_alternatives(0);
    if (!rest_.empty()) fail("a ) closes no group");
    if (!lookaheads.empty() && whole.parts.size() > 1) fail("a lookahead beside | is not supported");
    const Expression around = match == Match::kAnywhere ? any_text() : Expression();
    Nfa nfa = texts_of({lookaheads.empty() ? around : Expression(), std::move(whole), around});
    for (const Nfa& lookahead : lookaheads) nfa = nfa & lookahead;
    return nfa;
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const {
    throw GrammarError("{}, at byte {} of {:.200}", problem, regex_.size() - rest_.size(), regex_);
  }

  bool skip(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  char32_t take(std::string_view otherwise) {
    if (rest_.empty()) fail(otherwise);
    const auto [code, size] = tokenization::first_character(rest_);
    rest_.remove_prefix(size);
    return code;
  }

  // Those at the very beginning are conditions on the whole text.
  std::vector<Nfa> read_lookaheads(Match match) {
    std::vector<Nfa> conditions;
    if (!(rest_.starts_with("^(?=") || rest_.starts_with("^(?!")) && match == Match::kAnywhere) return {};
    skip("^");
    for (bool is_negative = false; skip("(?=") || (is_negative = skip("(?!")); is_negative = false) {
      const Nfa ahead = texts_of({read_group_body(1), any_text()});
      conditions.push_back(is_negative ? ~ahead : ahead);
    }
    return conditions;
  }

  Expression read_alternatives(int depth) {
    if (depth > kMaxGroupDepth) throw GrammarError("its groups nest more than {} deep", kMaxGroupDepth);
    Expression alternatives{kAlternatives};
    do {
      Expression& sequence = alternatives.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')')
        sequence.parts.push_back(with_quantifier(read_atom(depth)));
    } while (skip("|"));
    return alternatives;
  }

  Expression read_group_body(int depth) {
    Expression body = read_alternatives(depth);
    if (!skip(")")) fail("a group is not closed");
    return body;
  }

  Expression read_group(int depth) {
    for (const char* lookaround : {"?=", "?!", "?<=", "?<!"}) {
      if (rest_.starts_with(lookaround))
        fail("a lookaround is supported only as a lookahead just after the opening ^");
    }
    if (skip("?P<") || skip("?<")) {
      while (take("a group's name is not closed") != '>') {
      }
    } else if (!skip("?:") && rest_.starts_with('?')) {
      fail("flags and special groups are not supported");
    }
    return read_group_body(depth + 1);
  }

  Expression read_atom(int depth) {
    if (skip("(")) return read_group(depth);
    if (skip("^") || skip("\\A")) return {.kind = kAnchor, .anchor = Nfa::kAtBeginning};
    if (skip("$") || skip("\\Z") || skip("\\z")) return {.kind = kAnchor, .anchor = Nfa::kAtEnd};
    if (read_counts()) fail("a quantifier has nothing to repeat");
    if (skip(".")) return {.kind = kCharacter, .set = ~CharSet::of('\n')};
    return {.kind = kCharacter,
            .set = (skip("[") ? read_class() : read_member(false)).certain & CharSet::all()};
  }

  Expression with_quantifier(Expression atom) {
    const std::optional<std::pair<int, int>> counts = read_counts();
    if (!counts) return atom;
    skip("?");  // How eagerly it matches changes nothing in what it can match.
    Expression repeat{.kind = kRepeat, .least = counts->first, .most = counts->second};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  std::optional<std::pair<int, int>> read_counts() {
    if (skip("*")) return {{0, kUnbounded}};
    if (skip("+")) return {{1, kUnbounded}};
    if (skip("?")) return {{0, 1}};
    // Any other brace stands for itself.
    const size_t end = rest_.starts_with('{') ? rest_.find_first_not_of("0123456789,", 1) : 0;
    if (end < 2 || end >= rest_.size() || rest_[end] != '}') return std::nullopt;
    const std::string_view inside = rest_.substr(1, end - 1);
    if (std::ranges::count(inside, ',') > 1) return std::nullopt;
    const size_t comma = inside.find(',');
    const int least = count_in(inside.substr(0, comma), 0);
    const int most = comma == std::string_view::npos ? least : count_in(inside.substr(comma + 1), kUnbounded);
    if (most != kUnbounded && most < least) fail("a repetition's least count is above its most");
    rest_.remove_prefix(end + 1);
    return {{least, most}};
  }

  int count_in(std::string_view digits, int if_none) const {
    int count = if_none;
    const std::errc error = std::from_chars(digits.data(), digits.data() + digits.size(), count).ec;
    if (error == std::errc::result_out_of_range || count > Nfa::kMaxStates)
      fail(fmt::format("a repetition count is above {}", Nfa::kMaxStates));
    return count;
  }

  Class read_class() {
    const bool is_negated = skip("^");
    std::vector<CharSet::Range> ranges;
    Class named;
    for (bool is_first = true; is_first || !skip("]"); is_first = false) {
      if (rest_.starts_with("[:") && rest_.substr(0, 10).find(":]") != std::string_view::npos)
        fail("POSIX classes are not supported");
      const Class member = read_member(true);
      const std::optional<char32_t> first = member.only_character();
      if (!first) {
        named = named | member;
      } else if (rest_.starts_with("-]") || !skip("-")) {
        ranges.push_back({*first, *first});
      } else {
        const std::optional<char32_t> last = read_member(true).only_character();
        if (!last || *last < *first) fail("a range of characters is out of order");
        ranges.push_back({*first, *last});
      }
    }
    const Class all = named | Class{CharSet(std::move(ranges))};
    return is_negated ? ~all : all;
  }

  Class read_member(bool in_class) {
    const char32_t first = take("a character class is not closed");
    if (first != '\\') return {CharSet::of(first)};
    const char32_t letter = take("it ends in a backslash");
    if (std::optional<Class> named = class_named(letter)) return *named;
    return {CharSet::of(escaped(letter, in_class))};
  }

  char32_t escaped(char32_t letter, bool in_class) {
    constexpr std::u32string_view kLetters = U"tnvfr";
    if (const size_t index = kLetters.find(letter); index != std::u32string_view::npos)
      return static_cast<char32_t>('\t' + index);
    if (letter == 'b' && in_class) return '\b';
    if (letter == '0' && (rest_.empty() || rest_.front() < '0' || rest_.front() > '9')) return 0;
    if (letter == 'x') return read_hexadecimal(2);
    if (letter == 'U') return read_hexadecimal(8);
    if (letter == 'u') return read_unicode();
    if (letter >= '0' && letter <= '9') fail("backreferences are not supported");
    if (letter != '_' && class_named('w')->certain.contains(letter))
      fail(fmt::format("\\{} is not supported", static_cast<char>(letter)));
    return letter;
  }

  char32_t read_unicode() {
    if (skip("{")) {
      const char32_t code = read_hexadecimal(rest_.find('}'));
      skip("}");
      return code;
    }
    const char32_t code = read_hexadecimal(4);
    if (code < 0xD800 || code >= 0xDC00 || !(rest_.starts_with("\\ud") || rest_.starts_with("\\uD")))
      return code;
    skip("\\u");
    return 0x10000 + ((code & 0x3FF) << 10) + (read_hexadecimal(4) & 0x3FF);
  }

  char32_t read_hexadecimal(size_t digits) {
    uint32_t code = 0;
    const std::string_view text = rest_.substr(0, digits);
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
    if (digits > rest_.size() || stop != text.data() + text.size() || error != std::errc() || code > 0x10FFFF)
      fail("a hexadecimal escape names no character");
    rest_.remove_prefix(digits);
    return code;
  }

  std::string_view regex_;
  std::string_view rest_;
};

}  // namespace

Nfa texts_matching(std::string_view regex, Match match) { return Parser(regex).texts(match); }

}  // namespace tenon::grammar
