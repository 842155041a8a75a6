#include "text/template/parser.h"

#include <algorithm>
#include <initializer_list>

#include "text/template/expression_parser.h"

namespace tenon::jinja {
namespace {

using Type = Statement::Type;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)), expressions_(tokens_) {}

  Block run() {
    Block block;
    while (!tokens_.at(TokenKind::kEnd)) block.push_back(parse_statement());
    if (const auto& unknown = expressions_.unknown(); !unknown.empty()) {
      fail_at(unknown.front().line, "{}", unknown.front().message);
    }
    return block;
  }

 private:
  Statement parse_statement() {
    const Token& token = tokens_.take();
    Statement statement{.line = token.line};
    if (token.kind == TokenKind::kText) {
      statement.text = token.text;
    } else if (token.kind == TokenKind::kOutputBegin) {
      statement.type = Type::kOutput;
      statement.value = expressions_.parse_tuple();
      tokens_.expect(TokenKind::kOutputEnd, "'}}'");
    } else {
      parse_tag(statement);
      tokens_.expect(TokenKind::kBlockEnd, "'%}'");
    }
    return statement;
  }

  void parse_tag(Statement& statement) {
    const std::string& tag = tokens_.expect_name();
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call(statement);
    if (tag == "filter") return parse_filter(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "generation") return parse_generation(statement);
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail_at(statement.line, "'{}' is outside a loop", tag);
      statement.type = tag == "break" ? Type::kBreak : Type::kContinue;
      return;
    }
    if (!tag.starts_with("end") && tag != "else" && tag != "elif") {
      fail_at(statement.line, "the tag '{}' is not supported", tag);
    }
    if (awaited_.empty()) fail_at(statement.line, "unexpected '{}': no block is open", tag);
    fail_at(statement.line, "expected '{}', not '{}'", awaited_, tag);
  }

  // Reads from the end of the opening tag up to the name of one of `ends`, of which the first closes the
  // block.
  Block parse_body(const Statement& owner, std::initializer_list<std::string_view> ends) {
    const TokenStream::Level level(tokens_);
    const std::string_view outer = std::exchange(awaited_, *ends.begin());
    tokens_.accept(":");
    tokens_.expect(TokenKind::kBlockEnd, "'%}'");
    Block body;
    const auto is_next = [&](std::string_view end) { return tokens_.at(end, 1); };
    while (!tokens_.at(TokenKind::kBlockBegin) || std::ranges::none_of(ends, is_next)) {
      if (tokens_.at(TokenKind::kEnd)) fail_at(owner.line, "'{}' has no '{}'", awaited_.substr(3), awaited_);
      body.push_back(parse_statement());
    }
    tokens_.take();
    awaited_ = outer;
    return body;
  }

  Block parse_last_body(const Statement& owner, std::string_view end) {
    Block body = parse_body(owner, {end});
    tokens_.take();
    return body;
  }

  void parse_if(Statement& statement) {
    statement.type = Type::kIf;
    const size_t unknown_before = expressions_.unknown().size();
    do {
      Statement branch{.type = Type::kBranch, .line = tokens_.line()};
      branch.condition = expressions_.parse_tuple(false);
      branch.body = parse_body(statement, {"endif", "elif", "else"});
      statement.body.push_back(std::move(branch));
    } while (tokens_.accept("elif"));
    if (tokens_.take().text == "else") {
      Statement branch{.type = Type::kBranch, .line = tokens_.line()};
      branch.body = parse_last_body(statement, "endif");
      statement.body.push_back(std::move(branch));
    }
    expressions_.unknown().resize(unknown_before);
  }

  void parse_for(Statement& statement) {
    statement.type = Type::kFor;
    statement.target = expressions_.parse_target(false);
    if (statement.target->is_name("loop")) fail_at(statement.line, "'loop' cannot be a loop's variable");
    tokens_.expect("in");
    statement.value = expressions_.parse_tuple(false);
    if (tokens_.accept("if")) statement.condition = expressions_.parse();
    statement.recursive = tokens_.accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    statement.body = parse_body(statement, {"endfor", "else"});
    in_loop_ = outer && !statement.recursive;
    if (tokens_.take().text == "else") statement.otherwise = parse_last_body(statement, "endfor");
    in_loop_ = outer;
  }

  void parse_set(Statement& statement) {
    statement.target = expressions_.parse_target(true);
    if (tokens_.accept("=")) {
      statement.type = Type::kSet;
      statement.value = expressions_.parse_tuple();
      return;
    }
    if (!tokens_.at("|") && !tokens_.at(TokenKind::kBlockEnd)) tokens_.fail_expecting("'='");
    statement.type = Type::kSetBlock;
    statement.value = expressions_.parse_block_filters(false);
    statement.body = parse_last_body(statement, "endset");
  }

  void parse_macro(Statement& statement) {
    statement.type = Type::kMacro;
    statement.text = tokens_.expect_name();
    tokens_.expect("(");
    parse_parameters(statement);
    parse_macro_body(statement, "endmacro");
  }

  void parse_call(Statement& statement) {
    statement.type = Type::kCallBlock;
    statement.text = "caller";
    if (tokens_.accept("(")) parse_parameters(statement);
    statement.value = expressions_.parse();
    if (statement.value->type != Expression::Type::kCall) fail_at(statement.line, "'call' needs a call");
    parse_macro_body(statement, "endcall");
  }

  void parse_parameters(Statement& macro) {
    while (tokens_.next_in_list(")", macro.bindings.empty())) {
      Binding parameter{{.type = Expression::Type::kName, .line = macro.line, .text = tokens_.expect_name()}};
      if (tokens_.accept("=")) {
        parameter.value = expressions_.parse();
      } else if (!macro.bindings.empty() && macro.bindings.back().value) {
        fail_at(macro.line, "'{}' needs a default, as the parameter before it has one",
                parameter.target.text);
      }
      macro.bindings.push_back(std::move(parameter));
    }
  }

  void parse_macro_body(Statement& macro, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    macro.body = parse_last_body(macro, end);
    in_loop_ = outer;
    for_each_expression(macro.body, [&](const Expression& expression) {
      macro.uses_varargs |= expression.is_name("varargs");
      macro.uses_kwargs |= expression.is_name("kwargs");
      macro.uses_caller |= expression.is_name("caller");
    });
    for (const Binding& parameter : macro.bindings) {
      macro.uses_varargs &= !parameter.target.is_name("varargs");
      macro.uses_kwargs &= !parameter.target.is_name("kwargs");
      macro.uses_caller &= !parameter.target.is_name("caller");
    }
  }

  void parse_filter(Statement& statement) {
    statement.type = Type::kFilterBlock;
    statement.value = expressions_.parse_block_filters(true);
    statement.body = parse_last_body(statement, "endfilter");
  }

  void parse_with(Statement& statement) {
    statement.type = Type::kWith;
    while (!tokens_.at(TokenKind::kBlockEnd)) {
      if (!statement.bindings.empty()) tokens_.expect(",");
      Expression target = expressions_.parse_target(false);
      tokens_.expect("=");
      statement.bindings.push_back({std::move(target), expressions_.parse()});
    }
    statement.body = parse_last_body(statement, "endwith");
  }

  // It marks the assistant's tokens for training. In a prompt it is only a scope.
  void parse_generation(Statement& statement) {
    statement.type = Type::kWith;
    const bool outer = std::exchange(in_loop_, false);
    statement.body = parse_last_body(statement, "endgeneration");
    in_loop_ = outer;
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  std::string_view awaited_;  // The tag that closes the innermost block.
  bool in_loop_ = false;
};

}  // namespace

Block parse_template(std::string_view source) { return Parser(source).run(); }

}  // namespace tenon::jinja
