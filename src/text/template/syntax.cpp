#include "text/template/syntax.h"

namespace tenon::jinja {
namespace {

void walk(const Expression& expression, const std::function<void(const Expression&)>& visit) {
  visit(expression);
  for (const Expression& operand : expression.operands) walk(operand, visit);
}

}  // namespace

void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    for_each_statement(statement.body, visit);
    for_each_statement(statement.otherwise, visit);
  }
}

void for_each_expression(const Block& block, const std::function<void(const Expression&)>& visit) {
  for_each_statement(block, [&](const Statement& statement) {
    if (statement.value) walk(*statement.value, visit);
    if (statement.condition) walk(*statement.condition, visit);
    for (const Binding& binding : statement.bindings) {
      if (binding.value) walk(*binding.value, visit);
    }
  });
}

}  // namespace tenon::jinja
