#include <algorithm>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/evaluator.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

using Type = Expression::Type;

std::optional<Value> take_keyword(Heap& heap, Entries& keywords, std::string_view name) {
  const auto found = std::ranges::find_if(
      keywords, [&](const Entry& keyword) { return equal(heap, keyword.key, Value::string(name)); });
  if (found == keywords.end()) return std::nullopt;
  const Value value = found->value;
  keywords.erase(found);
  return value;
}

[[noreturn]] void fail_on_method(Value object, std::string_view name) {
  if (is_mutator(object, name)) {
    fail("'{}' would change a {}, which a chat template may not do", name, object.type_name());
  }
  fail("'{}' has no supported method '{}'", object.type_name(), name);
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression) {
  const Heap::Level level(heap_);
  line_ = expression.line;
  heap_.charge();
  switch (expression.type) {
    case Type::kConstant:
      return expression.constant;
    case Type::kString:
      return Value::string(expression.text);
    case Type::kName:
      return evaluate_name(expression.text);
    case Type::kCaptured:
      return captured_;
    case Type::kList:
      return evaluate_array(expression, Kind::kList);
    case Type::kTuple:
      return evaluate_array(expression, Kind::kTuple);
    case Type::kDict:
      return evaluate_dict(expression);
    case Type::kSlice:
      return evaluate_slice(expression);
    case Type::kCall:
      return evaluate_call(expression);
    case Type::kFilter:
    case Type::kTest:
      return evaluate_filter(expression);
    case Type::kComparison:
      return evaluate_comparison(expression);
    default:
      return evaluate_operation(expression);
  }
}

Value Evaluator::evaluate_operation(const Expression& expression) {
  const std::vector<Expression>& operands = expression.operands;
  const Value first = evaluate(operands[0]);
  switch (expression.type) {
    case Type::kAttribute:
      return get_attribute(heap_, first, expression.text);
    case Type::kItem:
      return get_item(heap_, first, evaluate(operands[1]));
    case Type::kNot:
      return Value::boolean(!first.truthy());
    case Type::kSign:
      return expression.op == Operator::kSubtract ? negate(first) : negate(negate(first));
    case Type::kBinary:
      return calculate(heap_, expression.op, first, evaluate(operands[1]));
    case Type::kAnd:
      return first.truthy() ? evaluate(operands[1]) : first;
    case Type::kOr:
      return first.truthy() ? first : evaluate(operands[1]);
    case Type::kConditional:
      if (first.truthy()) return evaluate(operands[1]);
      return operands.size() > 2 ? evaluate(operands[2]) : Value::undefined("an 'if' without 'else'");
    default:  // An argument or comparand: its parent knows what to do with the value.
      return first;
  }
}

Value Evaluator::evaluate_name(std::string_view name) {
  if (const Value* found = scopes_.find(name)) return *found;
  const Builtin* global = find_global(name);
  return global ? bind(heap_, *global, Value()) : Value::undefined(name);
}

Value Evaluator::evaluate_array(const Expression& expression, Kind kind) {
  Values items(heap_.scratch());
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand));
  return heap_.array(items, kind);
}

Value Evaluator::evaluate_dict(const Expression& expression) {
  Entries entries(heap_.scratch());
  for (size_t i = 0; i < expression.operands.size(); i += 2) {
    const Value key = evaluate(expression.operands[i]);
    set_key(heap_, entries, key, evaluate(expression.operands[i + 1]));
  }
  return heap_.dict(entries);
}

Value Evaluator::evaluate_slice(const Expression& expression) {
  Value parts[4];
  for (size_t i = 0; i < std::size(parts); ++i) parts[i] = evaluate(expression.operands[i]);
  return get_slice(heap_, parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(expression.operands[0]);
  for (const Expression& comparand : std::span(expression.operands).subspan(1)) {
    const Value right = evaluate(comparand.operands[0]);
    if (!compare(heap_, comparand.op, left, right)) return Value::boolean(false);
    left = right;
  }
  return Value::boolean(true);
}

Value Evaluator::evaluate_filter(const Expression& expression) {
  if (!expression.builtin) {
    fail("{}", not_supported(expression.type == Type::kFilter ? "filter" : "test", expression.text));
  }
  const Value subject = evaluate(expression.operands[0]);
  const Arguments arguments = evaluate_arguments(expression);
  line_ = expression.line;
  return (*expression.builtin)(heap_, subject, arguments.positional, arguments.keywords);
}

Value Evaluator::evaluate_call(const Expression& expression, Value caller) {
  const Expression& function = expression.operands[0];
  // A method that is called at once is bound on the stack, so that calls in a loop leave nothing behind.
  BoundFunction method{};
  Value callee;
  if (function.type == Type::kAttribute) {
    method.self = evaluate(function.operands[0]);
    method.builtin = find_method(method.self, function.text);
    callee = method.builtin ? Value::object(Kind::kFunction, &method)
                            : get_attribute(heap_, method.self, function.text);
    if (callee.is(Kind::kUndefined)) fail_on_method(method.self, function.text);
  } else {
    callee = evaluate(function);
  }
  Arguments arguments = evaluate_arguments(expression);
  if (caller.is(Kind::kMacro)) add_keyword(arguments, Value::string("caller"), caller);
  line_ = expression.line;
  const Value result = call(callee, arguments);
  line_ = expression.line;
  return result;
}

Evaluator::Arguments Evaluator::evaluate_arguments(const Expression& call) {
  Arguments arguments{Values(heap_.scratch()), Entries(heap_.scratch())};
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    const Value value = evaluate(argument);
    if (argument.type == Type::kKeyword) {
      add_keyword(arguments, Value::string(argument.text), value);
    } else if (argument.type == Type::kSpread) {
      const Items items = iterate(heap_, value);
      heap_.charge(items.size());
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else if (argument.type == Type::kSpreadDict) {
      if (!value.is(Kind::kDict)) value.reject("a dict after '**'");
      for (const Entry& entry : value.entries()) add_keyword(arguments, entry.key, entry.value);
    } else {
      arguments.positional.push_back(value);
    }
  }
  return arguments;
}

void Evaluator::add_keyword(Arguments& arguments, Value name, Value value) {
  const std::string_view text = name.expect_string();
  if (find_key(heap_, arguments.keywords, name)) fail("the argument '{}' is given twice", text);
  arguments.keywords.push_back({name, value});
}

Value Evaluator::call(Value callee, Arguments& arguments) {
  if (callee.is(Kind::kMacro)) return call_macro(callee.as<Closure>(), arguments);
  if (callee.is(Kind::kFunction)) {
    const BoundFunction& function = callee.as<BoundFunction>();
    return (*function.builtin)(heap_, function.self, arguments.positional, arguments.keywords);
  }
  if (!callee.is(Kind::kLoop)) callee.reject("a function or macro");
  const Loop& loop = callee.as<Loop>();
  if (!loop.recursion) fail("only a loop marked 'recursive' can be called");
  const auto [iterable] =
      Call{heap_, "loop", callee, arguments.positional, arguments.keywords}.parameters(1, "iterable");
  TextBuilder out(heap_);
  run_loop(*loop.recursion->definition, loop.recursion->scope, *iterable, loop.recursion, loop.depth + 1,
           out);
  return out.finish();
}

Value Evaluator::call_macro(const Closure& macro, Arguments& arguments) {
  const Heap::Level level(heap_);
  const Scopes::Enter scope(scopes_, macro.scope);
  bind_parameters(*macro.definition, arguments);
  TextBuilder out(heap_);
  run(macro.definition->body, out);
  return out.finish();
}

void Evaluator::bind_parameters(const Statement& macro, Arguments& arguments) {
  const Items positional = arguments.positional;
  Entries& keywords = arguments.keywords;
  // A default may read any parameter, so defaults wait until all that was passed is in place.
  std::vector<const Binding*> defaulted;
  for (size_t i = 0; i < macro.bindings.size(); ++i) {
    const std::string_view name = macro.bindings[i].target.text;
    const auto value = i < positional.size() ? positional[i] : take_keyword(heap_, keywords, name);
    scopes_.set(name, value.value_or(Value::undefined(name)));
    if (!value && macro.bindings[i].value) defaulted.push_back(&macro.bindings[i]);
  }
  if (macro.uses_caller) {
    scopes_.set("caller", take_keyword(heap_, keywords, "caller").value_or(Value::undefined("caller")));
  }
  if (macro.uses_kwargs) {
    scopes_.set("kwargs", heap_.dict(keywords));
  } else if (!keywords.empty()) {
    fail("the macro '{}' has no use for the argument '{}'", macro.text, keywords[0].key.text());
  }
  const Items extra = positional.subspan(std::min(positional.size(), macro.bindings.size()));
  if (macro.uses_varargs) {
    scopes_.set("varargs", heap_.array(extra, Kind::kTuple));
  } else if (!extra.empty()) {
    fail("the macro '{}' takes at most {} arguments, not {}", macro.text, macro.bindings.size(),
         positional.size());
  }
  for (const Binding* parameter : defaulted) scopes_.set(parameter->target.text, evaluate(*parameter->value));
}

}  // namespace tenon::jinja
