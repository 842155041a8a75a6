#pragma once

#include "text/template/syntax.h"
#include "text/template/token_stream.h"

namespace tenon::jinja {

// Recursive descent, with Jinja's precedence. That is not Python's: `**` groups to the left, `~` binds
// tighter than `+`, and a filter binds tighter than any binary operator.
class ExpressionParser {
 public:
  struct Unknown {
    int line;
    std::string message;
  };

  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression parse();
  // An expression, or several with commas between. In `for` and `if`, none may be `a if b else c`.
  Expression parse_tuple(bool allow_conditional = true);
  // What can be assigned to: names, tuples of them and, in `set`, `namespace.attribute`.
  Expression parse_target(bool allow_attribute);
  // The filters of a set or filter block, applied to its output.
  Expression parse_block_filters(bool starts_without_bar);

  // The filters and tests met so far that do not exist. Jinja excuses those under a condition until they
  // run, so whoever parses a condition drops the ones found inside it.
  std::vector<Unknown>& unknown() { return unknown_; }

 private:
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_binary(int precedence);
  Expression parse_unary();
  Expression parse_primary();
  Expression parse_name();
  Expression parse_collection(Expression::Type type, std::string_view closing);
  Expression parse_postfix(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_filters(Expression subject);
  Expression parse_filter(Expression subject);
  Expression parse_test(Expression subject);
  Expression parse_arguments(Expression call);
  bool at_tuple_end() const;

  Expression leaf(Expression::Type type) const;
  Expression constant(Value value) const;

  TokenStream& tokens_;
  std::vector<Unknown> unknown_;
};

}  // namespace tenon::jinja
