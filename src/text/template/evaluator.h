#pragma once

#include "text/template/scope.h"

namespace tenon::jinja {

// Runs a template once. Statements are in statements.cpp, and expressions and calls in expressions.cpp.
class Evaluator {
 public:
  explicit Evaluator(Heap& heap) : heap_(heap), scopes_(heap) {}

  // The variables' keys are strings. Throws RaisedError, or TemplateError with the line.
  std::string render(const Block& program, std::span<const Entry> variables);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  struct Arguments {
    Values positional;
    Entries keywords;
  };

  Flow run(const Block& block, TextBuilder& out);
  Flow run(const Statement& statement, TextBuilder& out);
  Flow run_if(const Statement& statement, TextBuilder& out);
  Flow run_loop(const Statement& statement, Scope* outer, Value iterable, const Closure* recursion,
                size_t depth, TextBuilder& out);
  Flow run_captured(const Statement& statement, TextBuilder& out);
  Flow run_with(const Statement& statement, TextBuilder& out);
  void assign(const Expression& target, Value value);

  Value evaluate(const Expression& expression);
  Value evaluate_operation(const Expression& expression);
  Value evaluate_name(std::string_view name);
  Value evaluate_array(const Expression& expression, Kind kind);
  Value evaluate_dict(const Expression& expression);
  Value evaluate_slice(const Expression& expression);
  Value evaluate_comparison(const Expression& expression);
  Value evaluate_filter(const Expression& expression);
  // `caller` is defined for a call block.
  Value evaluate_call(const Expression& expression, Value caller = {});
  Arguments evaluate_arguments(const Expression& call);
  void add_keyword(Arguments& arguments, Value name, Value value);
  Value call(Value callee, Arguments& arguments);
  Value call_macro(const Closure& macro, Arguments& arguments);
  void bind_parameters(const Statement& macro, Arguments& arguments);

  Heap& heap_;
  Scopes scopes_;
  Value captured_;  // The output of a set or filter block, on its way into the block's filters.
  int line_ = 1;
};

}  // namespace tenon::jinja
