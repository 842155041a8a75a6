#include "text/template/expression_parser.h"

#include <algorithm>

#include "text/template/builtins.h"

namespace tenon::jinja {
namespace {

using Type = Expression::Type;

struct Spelling {
  std::string_view word;
  Operator op;
  int precedence;
};

constexpr int kComparing = 0;
constexpr int kTightest = 4;
constexpr Spelling kOperators[] = {
    {"==", Operator::kEqual, kComparing},  {"!=", Operator::kNotEqual, kComparing},
    {"<", Operator::kLess, kComparing},    {"<=", Operator::kLessOrEqual, kComparing},
    {">", Operator::kGreater, kComparing}, {">=", Operator::kGreaterOrEqual, kComparing},
    {"in", Operator::kIn, kComparing},     {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},         {"~", Operator::kJoin, 2},
    {"*", Operator::kMultiply, 3},         {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},     {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightest},
};

std::optional<Operator> accept_operator(TokenStream& tokens, int precedence) {
  if (precedence == kComparing && tokens.at("in", 1) && tokens.accept("not")) {
    tokens.take();
    return Operator::kNotIn;
  }
  for (const Spelling& spelling : kOperators) {
    if (spelling.precedence == precedence && tokens.accept(spelling.word)) return spelling.op;
  }
  return std::nullopt;
}

// A chain such as a + b + c grows the tree without nesting the parser, and all that walks a tree recurses.
void add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    fail_at(operand.line, "the expression chains more than the limit of {} operations", kMaxExpressionHeight);
  }
  parent.operands.push_back(std::move(operand));
}

Expression wrap(Type type, Expression operand, Operator op = Operator::kAdd) {
  Expression parent{.type = type, .line = operand.line, .op = op};
  add(parent, std::move(operand));
  return parent;
}

}  // namespace

Expression ExpressionParser::leaf(Type type) const { return {.type = type, .line = tokens_.line()}; }

Expression ExpressionParser::constant(Value value) const {
  return {.line = tokens_.line(), .constant = value};
}

Expression ExpressionParser::parse() {
  const TokenStream::Level level(tokens_);
  const size_t unknown_before = unknown_.size();
  Expression result = parse_or();
  while (tokens_.accept("if")) {
    Expression conditional = wrap(Type::kConditional, parse_or());
    add(conditional, std::move(result));
    if (tokens_.accept("else")) add(conditional, parse());
    result = std::move(conditional);
    unknown_.resize(unknown_before);
  }
  return result;
}

bool ExpressionParser::at_tuple_end() const {
  return tokens_.at(TokenKind::kOutputEnd) || tokens_.at(TokenKind::kBlockEnd) || tokens_.at(")");
}

Expression ExpressionParser::parse_tuple(bool allow_conditional) {
  Expression first = allow_conditional ? parse() : parse_or();
  if (!tokens_.at(",")) return first;
  Expression tuple = wrap(Type::kTuple, std::move(first));
  while (tokens_.accept(",") && !at_tuple_end()) add(tuple, allow_conditional ? parse() : parse_or());
  return tuple;
}

Expression ExpressionParser::parse_target(bool allow_attribute) {
  const TokenStream::Level level(tokens_);
  Expression tuple = leaf(Type::kTuple);
  do {
    if (!tuple.operands.empty() && (at_tuple_end() || tokens_.at("in"))) break;
    Expression target;
    if (tokens_.accept("(")) {
      target = parse_target(false);
      tokens_.expect(")");
    } else {
      target = parse_name();
      if (target.type != Type::kName) fail_at(target.line, "a constant cannot be assigned to");
      if (allow_attribute && tokens_.accept(".")) {
        target = wrap(Type::kAttribute, std::move(target));
        target.text = tokens_.expect_name();
      }
    }
    if (tuple.operands.empty() && !tokens_.at(",")) return target;
    add(tuple, std::move(target));
  } while (tokens_.accept(","));
  return tuple;
}

Expression ExpressionParser::parse_block_filters(bool starts_without_bar) {
  Expression result = leaf(Type::kCaptured);
  if (starts_without_bar) result = parse_filter(std::move(result));
  while (tokens_.accept("|")) result = parse_filter(std::move(result));
  return result;
}

Expression ExpressionParser::parse_or() {
  Expression result = parse_and();
  while (tokens_.accept("or")) {
    result = wrap(Type::kOr, std::move(result));
    add(result, parse_and());
  }
  return result;
}

Expression ExpressionParser::parse_and() {
  Expression result = parse_not();
  while (tokens_.accept("and")) {
    result = wrap(Type::kAnd, std::move(result));
    add(result, parse_not());
  }
  return result;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  const TokenStream::Level level(tokens_);
  return wrap(Type::kNot, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  Expression result = parse_binary(kComparing + 1);
  for (bool first = true; const auto op = accept_operator(tokens_, kComparing); first = false) {
    if (first) result = wrap(Type::kComparison, std::move(result));
    add(result, wrap(Type::kComparand, parse_binary(kComparing + 1), *op));
  }
  return result;
}

Expression ExpressionParser::parse_binary(int precedence) {
  if (precedence > kTightest) return parse_filters(parse_unary());
  Expression result = parse_binary(precedence + 1);
  while (const auto op = accept_operator(tokens_, precedence)) {
    result = wrap(Type::kBinary, std::move(result), *op);
    add(result, parse_binary(precedence + 1));
  }
  return result;
}

Expression ExpressionParser::parse_unary() {
  const bool negative = tokens_.accept("-");
  if (!negative && !tokens_.accept("+")) return parse_postfix(parse_primary());
  const TokenStream::Level level(tokens_);
  return wrap(Type::kSign, parse_unary(), negative ? Operator::kSubtract : Operator::kAdd);
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.at(TokenKind::kName)) return parse_name();
  if (tokens_.at(TokenKind::kNumber)) return constant(tokens_.take().number);
  if (tokens_.at(TokenKind::kString)) {
    Expression string = leaf(Type::kString);
    while (tokens_.at(TokenKind::kString)) string.text += tokens_.take().text;
    return string;
  }
  if (tokens_.accept("[")) return parse_collection(Type::kList, "]");
  if (tokens_.accept("{")) return parse_collection(Type::kDict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  Expression inner = tokens_.at(")") ? leaf(Type::kTuple) : parse_tuple();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  Expression name = leaf(Type::kName);
  name.text = tokens_.expect_name();
  if (name.text == "true" || name.text == "True") return constant(Value::boolean(true));
  if (name.text == "false" || name.text == "False") return constant(Value::boolean(false));
  if (name.text == "none" || name.text == "None") return constant(Value::none());
  return name;
}

Expression ExpressionParser::parse_collection(Type type, std::string_view closing) {
  Expression collection = leaf(type);
  while (tokens_.next_in_list(closing, collection.operands.empty())) {
    add(collection, parse());
    if (type != Type::kDict) continue;
    tokens_.expect(":");
    add(collection, parse());
  }
  return collection;
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (true) {
    if (tokens_.accept("[")) {
      subject = parse_subscript(std::move(subject));
    } else if (tokens_.accept("(")) {
      subject = parse_arguments(wrap(Type::kCall, std::move(subject)));
    } else if (!tokens_.accept(".")) {
      return subject;
    } else if (tokens_.at(TokenKind::kNumber)) {
      subject = wrap(Type::kItem, std::move(subject));
      add(subject, constant(tokens_.take().number));
    } else {
      subject = wrap(Type::kAttribute, std::move(subject));
      subject.text = tokens_.expect_name();
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? constant(Value::none()) : parse(); };
  Expression result = wrap(Type::kItem, std::move(subject));
  add(result, tokens_.at(":") ? constant(Value::none()) : parse_tuple());
  if (tokens_.accept(":")) {
    result.type = Type::kSlice;
    add(result, bound());
    add(result, tokens_.accept(":") ? bound() : constant(Value::none()));
  }
  tokens_.expect("]");
  return result;
}

Expression ExpressionParser::parse_filters(Expression subject) {
  while (true) {
    if (tokens_.accept("|")) {
      subject = parse_filter(std::move(subject));
    } else if (tokens_.accept("is")) {
      subject = parse_test(std::move(subject));
    } else if (tokens_.accept("(")) {
      subject = parse_arguments(wrap(Type::kCall, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = wrap(Type::kFilter, std::move(subject));
  filter.line = tokens_.line();
  filter.text = tokens_.expect_name();
  filter.builtin = find_filter(filter.text);
  if (!filter.builtin) unknown_.push_back({filter.line, not_supported("filter", filter.text)});
  if (tokens_.accept("(")) return parse_arguments(std::move(filter));
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool negated = tokens_.accept("not");
  Expression test = wrap(Type::kTest, std::move(subject));
  test.line = tokens_.line();
  test.text = tokens_.expect_name();
  test.builtin = find_test(test.text);
  if (!test.builtin) unknown_.push_back({test.line, not_supported("test", test.text)});
  // One argument needs no brackets: `n is divisibleby 3`.
  const bool at_keyword = tokens_.at("else") || tokens_.at("or") || tokens_.at("and");
  const bool at_argument = (tokens_.at(TokenKind::kName) && !at_keyword) || tokens_.at(TokenKind::kString) ||
                           tokens_.at(TokenKind::kNumber) || tokens_.at("[") || tokens_.at("{");
  if (tokens_.accept("(")) {
    test = parse_arguments(std::move(test));
  } else if (at_argument) {
    if (tokens_.at("is")) fail_at(tokens_.line(), "tests cannot be chained with 'is'");
    add(test, parse_postfix(parse_primary()));
  }
  if (negated) return wrap(Type::kNot, std::move(test));
  return test;
}

Expression ExpressionParser::parse_arguments(Expression call) {
  bool after_keyword = false;
  while (tokens_.next_in_list(")", call.operands.size() == 1)) {
    if (tokens_.accept("*")) {
      add(call, wrap(Type::kSpread, parse()));
    } else if (tokens_.accept("**")) {
      add(call, wrap(Type::kSpreadDict, parse()));
      after_keyword = true;
    } else if (tokens_.at("=", 1)) {
      const std::string& name = tokens_.expect_name();
      tokens_.take();
      add(call, wrap(Type::kKeyword, parse()));
      call.operands.back().text = name;
      after_keyword = true;
    } else {
      if (after_keyword) fail_at(tokens_.line(), "a positional argument follows a keyword argument");
      add(call, parse());
    }
  }
  return call;
}

}  // namespace tenon::jinja
