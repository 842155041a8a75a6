#include "text/template/lexer.h"

#include <algorithm>
#include <charconv>

#include "text/template/bounds.h"
#include "text/template/template_error.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

int count_lines(std::string_view text) {
  return static_cast<int>(std::count(text.begin(), text.end(), '\n'));
}

// Jinja reads every kind of line end as "\n", and drops the last. A byte order mark is an editor's doing
// and would reach the model unseen.
std::string normalize(std::string_view source) {
  if (source.starts_with("\uFEFF")) take_first(source);
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// "{%", "{{" or "{#".
size_t find_tag(std::string_view text) {
  for (size_t at = text.find('{'); at != kNone && at + 1 < text.size(); at = text.find('{', at + 1)) {
    if (text[at + 1] == '%' || text[at + 1] == '{' || text[at + 1] == '#') return at;
  }
  return kNone;
}

// The opening of a tag, with its white-space sign.
size_t opening_size(std::string_view tag) {
  return tag.size() > 2 && (tag[2] == '-' || tag[2] == '+') ? 3 : 2;
}

// Consumes `closing`, with its sign and the white space that goes with it.
bool consume_closing(std::string_view& text, std::string_view closing) {
  const bool is_block = closing != "}}";
  if (consume(text, closing)) {
    if (is_block) consume(text, "\n");
    return true;
  }
  if (text.empty() || !text.substr(1).starts_with(closing)) return false;
  if (text[0] == '-') {
    text = strip_left(text.substr(3));
    return true;
  }
  if (text[0] != '+' || !is_block) return false;
  text.remove_prefix(3);
  return true;
}

// Consumes "{% word" and the white space after it.
bool consume_keyword_tag(std::string_view& text, std::string_view word) {
  if (!text.starts_with("{%")) return false;
  text = strip_left(text.substr(opening_size(text)));
  if (!consume(text, word)) return false;
  text = strip_left(text);
  return true;
}

bool is_digit_in(char c, int base) {
  int value = 0;
  return std::from_chars(&c, &c + 1, value, base).ec == std::errc();
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text(find_tag(rest_));
      if (rest_.empty() || read_raw()) continue;
      const char type = rest_[1];
      skip(opening_size(rest_));
      if (type == '#') {
        skip_comment();
      } else if (type == '%') {
        read_tag(TokenKind::kBlockBegin, TokenKind::kBlockEnd, "%}");
      } else {
        read_tag(TokenKind::kOutputBegin, TokenKind::kOutputEnd, "}}");
      }
    }
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void emit(TokenKind kind, std::string_view text, Value number = {}) {
    tokens_.push_back({kind, line_, std::string(text), number});
  }

  void skip(size_t size) {
    line_ += count_lines(rest_.substr(0, size));
    rest_.remove_prefix(size);
  }
  void skip_to(std::string_view rest) { skip(rest_.size() - rest.size()); }

  char previous() const { return rest_.size() == source_.size() ? '\n' : *(rest_.data() - 1); }
  char at(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  // The text before the tag at `end`, less the white space that the tag removes.
  void read_text(size_t end) {
    std::string_view text = rest_.substr(0, end);
    const size_t size = text.size();
    if (at(size + 2) == '-') {
      text = strip_right(text);
    } else if (end != kNone && at(size + 1) != '{' && at(size + 2) != '+') {
      const size_t newline = text.rfind('\n');
      const size_t line_start = newline == kNone ? 0 : newline + 1;
      if ((line_start > 0 || previous() == '\n') && strip_left(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(TokenKind::kText, text);
    skip(size);
  }

  bool read_raw() {
    std::string_view body = rest_;
    if (!consume_keyword_tag(body, "raw")) return false;
    // Unlike other blocks, this one keeps the newline after it.
    if (!consume(body, "%}") && !(body.starts_with('-') && consume_closing(body, "%}"))) return false;
    const int line = line_;
    skip_to(body);
    for (size_t end = rest_.find("{%"); end != kNone; end = rest_.find("{%", end + 1)) {
      std::string_view after = rest_.substr(end);
      if (!consume_keyword_tag(after, "endraw") || !consume_closing(after, "%}")) continue;
      read_text(end);
      skip_to(after);
      return true;
    }
    fail_at(line, "'raw' has no 'endraw'");
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNone) fail_at(line_, "the comment is never closed");
    const bool has_sign = end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    std::string_view after = rest_.substr(has_sign ? end - 1 : end);
    consume_closing(after, "#}");
    skip_to(after);
  }

  void read_tag(TokenKind begin, TokenKind end, std::string_view closing) {
    const int line = line_;
    emit(begin, end == TokenKind::kBlockEnd ? "{%" : "{{");
    while (true) {
      skip_to(strip_left(rest_));
      if (rest_.empty()) fail_at(line, "the tag is never closed: '{}' is missing", closing);
      if (std::string_view after = rest_; awaited_.empty() && consume_closing(after, closing)) {
        emit(end, closing);
        skip_to(after);
        return;
      }
      if (is_ascii_digit(rest_[0])) {
        read_number();
      } else if (rest_[0] == '"' || rest_[0] == '\'') {
        read_string();
      } else if (!read_name()) {
        read_symbol();
      }
    }
  }

  bool read_name() {
    size_t size = 0;
    for (std::string_view rest = rest_; !rest.empty(); size = rest_.size() - rest.size()) {
      const char32_t code = decode(take_first(rest));
      if (code != '_' && !is_alphanumeric(code)) break;
    }
    if (size == 0) return false;
    emit(TokenKind::kName, rest_.substr(0, size));
    skip(size);
    return true;
  }

  void read_symbol() {
    static constexpr std::string_view kPairs[] = {"//", "**", "==", "!=", "<=", ">="};
    static constexpr std::string_view kSingles = "([{)]}+-*/%~<>=.:|,";
    const size_t index = kSingles.find(rest_[0]);
    const bool is_pair = std::ranges::find(kPairs, rest_.substr(0, 2)) != std::end(kPairs);
    if (index == kNone && !is_pair) fail_at(line_, "unexpected character '{}'", take_first(rest_));
    if (index < 3) {
      awaited_ += kSingles[index + 3];
    } else if (index < 6) {
      if (awaited_.empty()) fail_at(line_, "unexpected '{}'", rest_[0]);
      if (awaited_.back() != rest_[0]) fail_at(line_, "expected '{}', not '{}'", awaited_.back(), rest_[0]);
      awaited_.pop_back();
    }
    emit(TokenKind::kSymbol, rest_.substr(0, is_pair ? 2 : 1));
    skip(is_pair ? 2 : 1);
  }

  // The end of the digits from `offset`, with single underscores between them.
  size_t digits_end(size_t offset, int base = 10) const {
    while (is_digit_in(at(offset), base) || (at(offset) == '_' && is_digit_in(at(offset + 1), base)))
      ++offset;
    return offset;
  }

  size_t float_end(size_t end) const {
    if (at(end) == '.' && is_ascii_digit(at(end + 1))) end = digits_end(end + 1);
    if (at(end) != 'e' && at(end) != 'E') return end;
    const size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
    return is_ascii_digit(at(exponent)) ? digits_end(exponent) : end;
  }

  void read_number() {
    static constexpr int kBases[] = {2, 8, 16};
    const size_t prefix = rest_[0] == '0' ? std::string_view("boxBOX").find(at(1)) : kNone;
    const int base = prefix == kNone ? 10 : kBases[prefix % 3];
    const size_t start = base == 10 ? 0 : 2;
    const size_t whole_end = digits_end(start, base);
    // In `rows.0.1` the numbers are two indices.
    const size_t end = base == 10 && previous() != '.' ? float_end(whole_end) : whole_end;
    std::string digits(rest_.substr(start, end - start));
    std::erase(digits, '_');
    const char* last = digits.data() + digits.size();
    int64_t integer = 0;
    double floating = 0;
    const std::errc error = end == whole_end ? std::from_chars(digits.data(), last, integer, base).ec
                                             : std::from_chars(digits.data(), last, floating).ec;
    const std::string_view spelling = rest_.substr(0, end);
    if (error != std::errc()) fail_at(line_, "{} is not a number that fits 64 bits", spelling);
    emit(TokenKind::kNumber, spelling,
         end == whole_end ? Value::integer(integer) : Value::floating(floating));
    skip(end);
  }

  void read_string() {
    std::string text;
    std::string_view rest = rest_.substr(1);
    while (!consume(rest, rest_.substr(0, 1))) {
      if (rest.empty() || rest == "\\") fail_at(line_, "the string is never closed");
      if (consume(rest, "\\")) {
        text += read_escape(rest);
      } else {
        text += take_first(rest);
      }
    }
    emit(TokenKind::kString, text);
    skip_to(rest);
  }

  // Python's escapes. An unknown one keeps its backslash.
  std::string read_escape(std::string_view& rest) const {
    if (consume(rest, "\n")) return "";
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(rest[0]); index != kNone) {
      rest.remove_prefix(1);
      return {"\\'\"\a\b\f\n\r\t\v"[index]};
    }
    if (rest[0] == 'N')
      fail_at(line_, "the escape \\N is not supported: write \\u and the character's number");
    const size_t hex = std::string_view("xuU").find(rest[0]);
    if (hex == kNone && !is_digit_in(rest[0], 8)) return "\\";
    if (hex != kNone) rest.remove_prefix(1);
    const size_t width = hex == kNone ? 3 : size_t{2} << hex;
    const std::string_view digits = rest.substr(0, width);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, hex == kNone ? 8 : 16).ptr;
    const size_t size = end - digits.data();
    if ((hex != kNone && size != width) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail_at(line_, "the string holds an escape that is not a character");
    }
    rest.remove_prefix(size);
    return encode(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::string awaited_;  // The closing brackets still to come.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail("it has {} bytes, and the limit is {}", source.size(), kMaxSourceBytes);
  }
  const std::string text = normalize(source);
  // UTF-16 text of ASCII characters is valid UTF-8, but for the zeros in it.
  if (const size_t bad = std::min(find_invalid_utf8(text), text.find('\0')); bad != kNone) {
    fail_at(1 + count_lines(std::string_view(text).substr(0, bad)), "this is not UTF-8 text");
  }
  return Lexer(text).run();
}

}  // namespace tenon::jinja
