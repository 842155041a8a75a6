#include "text/template/content_format.h"

#include <map>
#include <set>

namespace tenon::jinja {
namespace {

using Type = Expression::Type;
using Names = std::set<std::string_view>;

// Filters, tests and slices pass on what they are given, for this purpose.
const Expression& origin(const Expression& expression) {
  const Expression* inner = &expression;
  while (inner->type == Type::kFilter || inner->type == Type::kTest || inner->type == Type::kSlice) {
    inner = &inner->operands[0];
  }
  return *inner;
}

bool is_one_of(const Expression& expression, const Names& names) {
  return expression.type == Type::kName && names.contains(expression.text);
}

bool is_content_of(const Expression& expression, const Names& messages) {
  const Expression& access = origin(expression);
  if (access.type != Type::kAttribute && access.type != Type::kItem) return false;
  const Expression& key = access.type == Type::kItem ? access.operands[1] : access;
  return key.text == "content" && (access.type == Type::kAttribute || key.type == Type::kString) &&
         is_one_of(access.operands[0], messages);
}

// `messages`, and whatever is set from it.
Names conversation_names(const Block& program) {
  std::multimap<std::string_view, std::string_view> aliases;
  for_each_statement(program, [&](const Statement& statement) {
    if (statement.type != Statement::Type::kSet || statement.target->type != Type::kName) return;
    const Expression& source = origin(*statement.value);
    if (source.type == Type::kName) aliases.emplace(source.text, statement.target->text);
  });
  Names names;
  for (std::vector<std::string_view> pending = {"messages"}; !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (!names.insert(name).second) continue;
    for (auto [alias, end] = aliases.equal_range(name); alias != end; ++alias)
      pending.push_back(alias->second);
  }
  return names;
}

Names message_names(const Block& program) {
  const Names conversations = conversation_names(program);
  Names names;
  for_each_statement(program, [&](const Statement& statement) {
    if (statement.type == Statement::Type::kFor && statement.target->type == Type::kName &&
        is_one_of(origin(*statement.value), conversations)) {
      names.insert(statement.target->text);
    }
  });
  return names;
}

// For each macro by name, the arguments through which some call passes it a message's content.
struct ContentArguments {
  std::set<size_t> positions;
  Names keywords;
};

std::map<std::string_view, ContentArguments> content_arguments(const Block& program, const Names& messages) {
  std::map<std::string_view, ContentArguments> found;
  for_each_expression(program, [&](const Expression& call) {
    if (call.type != Type::kCall || call.operands[0].type != Type::kName) return;
    for (size_t i = 1; i < call.operands.size(); ++i) {
      const Expression& argument = call.operands[i];
      if (argument.type == Type::kKeyword && is_content_of(argument.operands[0], messages)) {
        found[call.operands[0].text].keywords.insert(argument.text);
      } else if (is_content_of(argument, messages)) {
        found[call.operands[0].text].positions.insert(i - 1);
      }
    }
  });
  return found;
}

class ContentLoopFinder {
 public:
  explicit ContentLoopFinder(const Block& program)
      : messages_(message_names(program)), arguments_(content_arguments(program, messages_)) {}

  // `contents` are the variables that hold a message's content in this block.
  bool search(const Block& block, const Names& contents) {
    for (const Statement& statement : block) {
      if (statement.type == Statement::Type::kFor &&
          (is_content_of(*statement.value, messages_) || is_one_of(*statement.value, contents))) {
        return true;
      }
      if (statement.type == Statement::Type::kMacro) {
        if (search(statement.body, content_parameters(statement))) return true;
      } else if (search(statement.body, contents) || search(statement.otherwise, contents)) {
        return true;
      }
    }
    return false;
  }

 private:
  Names content_parameters(const Statement& macro) {
    const ContentArguments& passed = arguments_[macro.text];
    Names names;
    for (size_t i = 0; i < macro.bindings.size(); ++i) {
      const std::string& name = macro.bindings[i].target.text;
      if (passed.positions.contains(i) || passed.keywords.contains(name)) names.insert(name);
    }
    return names;
  }

  Names messages_;
  std::map<std::string_view, ContentArguments> arguments_;
};

}  // namespace

bool loops_over_content(const Block& program) {
  return ContentLoopFinder(program).search(program, {"content"});
}

}  // namespace tenon::jinja
