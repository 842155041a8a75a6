#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/template/value.h"

namespace tenon::jinja {

enum class TokenKind {
  kText,
  kOutputBegin,
  kOutputEnd,
  kBlockBegin,
  kBlockEnd,
  kName,
  kSymbol,
  kString,
  kNumber,
  kEnd,
};

struct Token {
  TokenKind kind;
  int line;
  std::string text;  // A string's escapes are already decoded.
  Value number;
};

// Drops comments and applies white-space control, with trim_blocks and lstrip_blocks on. The last token
// is kEnd. Throws TemplateError.
std::vector<Token> tokenize(std::string_view source);

}  // namespace tenon::jinja
