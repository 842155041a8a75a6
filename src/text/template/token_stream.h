#pragma once

#include <utility>

#include "text/template/bounds.h"
#include "text/template/lexer.h"
#include "text/template/template_error.h"

namespace tenon::jinja {

// The parsers' place in the tokens. A "word" is a name or a symbol.
class TokenStream {
 public:
  // One level of blocks or brackets, for as long as it lives.
  class Level {
   public:
    explicit Level(TokenStream& tokens) : tokens_(tokens) {
      if (++tokens_.depth_ > kMaxNesting) {
        fail_at(tokens.line(), "blocks and brackets nest past the limit of {} levels", kMaxNesting);
      }
    }
    ~Level() { --tokens_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    TokenStream& tokens_;
  };

  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }
  int line() const { return peek().line; }

  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    ++next_;
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
  }
  const std::string& expect(TokenKind kind, std::string_view description) {
    if (!at(kind)) fail_expecting(description);
    return take().text;
  }
  const std::string& expect_name() { return expect(TokenKind::kName, "a name"); }

  // For `while (tokens.next_in_list(")", first))`: passes commas, a trailing one included, and `closing`.
  bool next_in_list(std::string_view closing, bool first) {
    if (accept(closing)) return false;
    if (!first && !accept(",")) fail_expecting(fmt::format("',' or '{}'", closing));
    return !accept(closing);
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    if (at(TokenKind::kString)) fail_at(line(), "expected {}, not a string", wanted);
    fail_at(line(), "expected {}, not '{}'", wanted, peek().text);
  }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace tenon::jinja
