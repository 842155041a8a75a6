#include "text/template/access.h"
#include "text/template/evaluator.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"

namespace tenon::jinja {

std::string Evaluator::render(const Block& program, std::span<const Entry> variables) {
  try {
    const Scopes::Enter root(scopes_, nullptr);
    scopes_.current()->variables.assign(variables.begin(), variables.end());
    TextBuilder out(heap_);
    run(program, out);
    return std::string(out.view());
  } catch (const TemplateError& error) {
    fail_at(line_, "{}", error.what());
  }
}

Evaluator::Flow Evaluator::run(const Block& block, TextBuilder& out) {
  const Heap::Level level(heap_);
  for (const Statement& statement : block) {
    if (const Flow flow = run(statement, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run(const Statement& statement, TextBuilder& out) {
  using Type = Statement::Type;
  line_ = statement.line;
  heap_.charge();
  switch (statement.type) {
    case Type::kText:
      out << statement.text;
      break;
    case Type::kOutput:
      write_text(out, evaluate(*statement.value));
      break;
    case Type::kIf:
      return run_if(statement, out);
    case Type::kBranch:
      return run(statement.body, out);
    case Type::kFor: {
      const Closure* recursion = statement.recursive ? &scopes_.capture(statement) : nullptr;
      return run_loop(statement, scopes_.current(), evaluate(*statement.value), recursion, 0, out);
    }
    case Type::kSet:
      assign(*statement.target, evaluate(*statement.value));
      break;
    case Type::kSetBlock:
    case Type::kFilterBlock:
      return run_captured(statement, out);
    case Type::kMacro:
      scopes_.set(statement.text, Value::object(Kind::kMacro, &scopes_.capture(statement)));
      break;
    case Type::kCallBlock:
      write_text(out,
                 evaluate_call(*statement.value, Value::object(Kind::kMacro, &scopes_.capture(statement))));
      break;
    case Type::kWith:
      return run_with(statement, out);
    case Type::kBreak:
      return Flow::kBreak;
    case Type::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run_if(const Statement& statement, TextBuilder& out) {
  for (const Statement& branch : statement.body) {
    if (!branch.condition || evaluate(*branch.condition).truthy()) return run(branch, out);
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run_loop(const Statement& statement, Scope* outer, Value iterable,
                                    const Closure* recursion, size_t depth, TextBuilder& out) {
  const std::function<bool(Value)> condition = [&](Value item) {
    const Scopes::Enter scope(scopes_, outer);
    assign(*statement.target, item);
    return evaluate(*statement.condition).truthy();
  };
  Loop& loop = heap_.keep(Loop{
      .depth = depth, .recursion = recursion, .accepted = Values(heap_.arena()), .condition = &condition});
  (statement.condition ? loop.untested : loop.items) = iterate(heap_, iterable);

  // As in jinja2, the else block runs unless some iteration reached the end of the body.
  bool completed_one = false;
  Flow flow = Flow::kNext;
  for (size_t index = 0; flow != Flow::kBreak && loop.has(index); ++index) {
    heap_.charge();
    loop.index = index;
    const Scopes::Enter scope(scopes_, outer);
    scopes_.set("loop", Value::object(Kind::kLoop, &loop));
    assign(*statement.target, loop.items[index]);
    flow = run(statement.body, out);
    completed_one |= flow == Flow::kNext;
  }
  // `loop` may be read later, when `condition` is gone.
  loop.untested = {};
  loop.condition = nullptr;
  if (completed_one) return Flow::kNext;
  const Scopes::Enter scope(scopes_, outer);
  return run(statement.otherwise, out);
}

Evaluator::Flow Evaluator::run_captured(const Statement& statement, TextBuilder& out) {
  Value result;
  {
    const Scopes::Enter scope(scopes_, scopes_.current());
    TextBuilder inner(heap_);
    if (const Flow flow = run(statement.body, inner); flow != Flow::kNext) return flow;
    captured_ = inner.finish();
    result = evaluate(*statement.value);
  }
  if (statement.target) {
    assign(*statement.target, result);
  } else {
    out << result.expect_string();
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run_with(const Statement& statement, TextBuilder& out) {
  Values values(heap_.scratch());
  for (const Binding& binding : statement.bindings) values.push_back(evaluate(*binding.value));
  const Scopes::Enter scope(scopes_, scopes_.current());
  for (size_t i = 0; i < values.size(); ++i) assign(statement.bindings[i].target, values[i]);
  return run(statement.body, out);
}

void Evaluator::assign(const Expression& target, Value value) {
  heap_.charge();
  if (target.type == Expression::Type::kName) return scopes_.set(target.text, value);
  if (target.type == Expression::Type::kAttribute) {
    const Value object = evaluate(target.operands[0]);
    if (!object.is(Kind::kNamespace)) object.reject("a namespace to set an attribute of");
    return set_key(heap_, object.as<Entries>(), Value::string(target.text), value);
  }
  const Items items = iterate(heap_, value);
  if (items.size() != target.operands.size()) {
    fail("{} values cannot be unpacked into {} names", items.size(), target.operands.size());
  }
  for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i]);
}

}  // namespace tenon::jinja
