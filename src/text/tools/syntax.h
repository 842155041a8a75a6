#pragma once

#include <string_view>
#include <vector>

// How each family of models marks its calls and its reasoning. No call marker's first byte comes again
// inside it, so a search that fails part of the way never has to look back.
namespace tenon {

struct ToolSyntax {
  enum class Form {
    kObjects,     // {"name": ..., "arguments": ...} after the opener
    kUnmarked,    // the same, but the opener may be left out
    kListOrArgs,  // a list of those after the opener, or name[ARGS]{...}
    kList,        // the whole answer is a list of those
    kArguments,   // the whole answer is the arguments of the only tool
  };
  std::string_view name;
  Form form;
  std::string_view opener;
  std::string_view closer;
  bool short_ids = false;  // whether the models' templates insist on ids of nine letters and digits

  // Everything that a tokenizer may have as a special token.
  std::vector<std::string_view> markers() const;
};

constexpr std::string_view kArgumentsMarker = "[ARGS]";
constexpr std::string_view kCallIdMarker = "[CALL_ID]";

// What a model is made to write when it must call some tool, or one that the request names.
inline constexpr ToolSyntax kRequiredCalls{.form = ToolSyntax::Form::kList};
inline constexpr ToolSyntax kNamedCall{.form = ToolSyntax::Form::kArguments};

struct ReasoningSyntax {
  std::string_view name;
  std::string_view opener;
  std::string_view closer;
  bool opener_is_optional = false;  // whether a reply that lacks it begins with reasoning all the same
  std::string_view answer_opener;   // of a reply without reasoning
  // A tokenizer that has this token gets the parser unasked, since its replies cannot be read without.
  std::string_view telltale;
};

// By the values of --tool-call-parser and --reasoning-parser. They throw a UsageError that lists the names.
const ToolSyntax& tool_syntax(std::string_view name);
const ReasoningSyntax& reasoning_syntax(std::string_view name);

std::vector<std::string_view> tool_parser_names();
std::vector<std::string_view> reasoning_parser_names();

}  // namespace tenon
