#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "text/template/value.h"

// The tree that the parser makes and the evaluator walks.
namespace tenon::jinja {

struct Builtin;

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kJoin,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

struct Expression {
  // The comments give the operands.
  enum class Type {
    kConstant,
    kString,
    kName,
    kCaptured,     // The output of the enclosing set or filter block.
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kKeyword,      // value, as the argument `text`
    kSpread,       // *value
    kSpreadDict,   // **value
    kNot,          // value
    kSign,         // value, after kAdd or kSubtract
    kBinary,       // left, right
    kAnd,          // left, right
    kOr,           // left, right
    kComparison,   // first, kComparand...
    kComparand,    // value, compared by `op` with the one before
    kConditional,  // condition, value if true, and perhaps value if false
  };

  Type type = Type::kConstant;
  int line = 0;
  int height = 1;
  Operator op = Operator::kAdd;
  std::string text;  // A string's contents, or a name.
  Value constant;
  const Builtin* builtin = nullptr;  // Null for a filter or test that does not exist.
  std::vector<Expression> operands;

  bool is_name(std::string_view name) const { return type == Type::kName && text == name; }
};

// A parameter with its default, or an assignment of a with block.
struct Binding {
  Expression target;
  std::optional<Expression> value;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Type {
    kText,         // text
    kOutput,       // {{ value }}
    kIf,           // A body of kBranch, the first that holds being run.
    kBranch,       // {% if condition %} body; an else branch has no condition.
    kFor,          // {% for target in value if condition recursive %} body {% else %} otherwise
    kSet,          // {% set target = value %}
    kSetBlock,     // {% set target | value %} body
    kFilterBlock,  // {% filter value %} body
    kMacro,        // {% macro text(bindings) %} body
    kCallBlock,    // {% call(bindings) value %} body
    kWith,         // {% with bindings %} body; a generation block has no bindings.
    kBreak,
    kContinue,
  };

  Type type = Type::kText;
  int line = 0;
  std::string text;
  std::optional<Expression> target;
  std::optional<Expression> value;
  std::optional<Expression> condition;
  std::vector<Binding> bindings;
  Block body;
  Block otherwise;
  bool recursive = false;
  // A macro accepts these only if its body mentions them.
  bool uses_varargs = false;
  bool uses_kwargs = false;
  bool uses_caller = false;
};

// Visit every statement, or every expression that is read, at any depth.
void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit);
void for_each_expression(const Block& block, const std::function<void(const Expression&)>& visit);

}  // namespace tenon::jinja
