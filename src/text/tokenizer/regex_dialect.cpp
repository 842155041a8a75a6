#include "text/tokenizer/regex_dialect.h"

#include <pcre2.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/tokenizer/field.h"

namespace tenon::tokenization {
namespace {

constexpr std::string_view kWordMembers = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside a class, Oniguruma looks Latin-1 up in a table that also counts these as word characters.
constexpr std::string_view kLatin1WordMembers = "²³¹¼½¾";

constexpr std::string_view kSharedLetterEscapes = "AzZdDafnrte";
constexpr std::array<std::string_view, 9> kSharedGroups = {"(?:", "(?=",  "(?!",   "(?<=", "(?<!",
                                                           "(?>", "(?i:", "(?-i:", "(?i)"};

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool is_valid(const std::string& expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                   PCRE2_UTF, &error, &offset, nullptr);
  const bool valid = code != nullptr;
  pcre2_code_free(code);
  return valid;
}

class Translator {
 public:
  explicit Translator(std::string_view source) : rest_(source) {}

  std::string run() && {
    while (!rest_.empty()) {
      if (rest_.front() == '\\' && rest_.size() > 1) {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        atom();
      }
    }
    return std::move(out_);
  }

 private:
  void write(size_t consumed, std::string_view text) {
    out_ += text;
    rest_.remove_prefix(std::min(consumed, rest_.size()));
  }

  void copy(size_t size) { write(size, rest_.substr(0, size)); }

  [[noreturn]] void refuse(size_t size) const {
    throw Error("uses {}, which is not supported", quote(rest_.substr(0, size)));
  }

  // The size of the text up to and including the next '}'.
  size_t through_brace() const { return std::min(rest_.find('}'), rest_.size() - 1) + 1; }

  void escape() {
    const char letter = rest_[1];
    const bool braced = rest_.substr(2).starts_with('{');
    if (letter == 's' || letter == 'S') {
      // PCRE2's \s also matches U+180E.
      write(2, letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})");
    } else if (letter == 'w' && in_class_) {
      write(2, kWordMembers);
    } else if ((letter == 'w' || letter == 'W') && !in_class_) {
      write(2, fmt::format("[{}{}{}]", letter == 'W' ? "^" : "", kWordMembers, kLatin1WordMembers));
    } else if (letter == 'v') {
      write(2, R"(\x0B)");
    } else if (letter == 'u') {
      write(6, fmt::format(R"(\x{{{}}})", rest_.substr(2, 4)));
    } else if ((letter == 'p' || letter == 'P') && braced) {
      property(letter);
    } else if (letter == 'x' && braced) {
      copy(through_brace());
    } else if (!is_alphanumeric(letter) || kSharedLetterEscapes.find(letter) != std::string_view::npos ||
               (letter == 'x' && rest_.size() > 2 && rest_[2] >= '0' && rest_[2] <= '7')) {
      copy(2);
    } else {
      refuse(2);
    }
  }

  // To PCRE2 a bare script name also takes in the punctuation that the script shares with others.
  void property(char letter) {
    const size_t size = through_brace();
    const std::string_view name = rest_.substr(3, size - 4);
    const std::string as_script = fmt::format(R"(\{}{{sc={}}})", letter, name);
    write(size, is_valid(as_script) ? as_script : rest_.substr(0, size));
  }

  void class_member() {
    // To Oniguruma these are a nested class and an intersection.
    if (rest_.starts_with('[')) refuse(1);
    if (rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_.front() != ']';
    copy(1);
  }

  void atom() {
    if (rest_.starts_with('[')) {
      in_class_ = true;
      copy(rest_.starts_with("[^") ? 2 : 1);
      if (rest_.starts_with(']')) copy(1);
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      const auto* group = std::ranges::find_if(kSharedGroups, [&](auto g) { return rest_.starts_with(g); });
      // After the start, "(?i)" takes the alternatives that follow into a group of its own.
      if (group == kSharedGroups.end() || (*group == "(?i)" && !out_.empty())) refuse(4);
      copy(group->size());
    } else if (rest_.starts_with('{')) {
      interval();
    } else {
      copy(1);
    }
  }

  // To Oniguruma {,n} is {0,n}, and the last character of {n,m}+ and of {n}? repeats the repetition.
  void interval() {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || end == 1 || rest_[end] != '}') return copy(1);
    const bool exact = rest_.substr(0, end).find(',') == std::string_view::npos;
    const std::string_view after = rest_.substr(end + 1);
    if (after.starts_with('+') || (exact && after.starts_with('?'))) refuse(end + 2);
    write(1, rest_[1] == ',' && end > 2 ? "{0" : "{");
  }

  std::string_view rest_;
  std::string out_;
  bool in_class_ = false;
};

}  // namespace

std::string oniguruma_to_pcre(std::string_view source) { return Translator(source).run(); }

}  // namespace tenon::tokenization
