#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

namespace tenon {

// How a family of models writes its calls.
struct ToolSyntax {
  enum class Form {
    kObjects,     // {"name": ..., "arguments": ...} after the opener
    kUnmarked,    // the same, but the opener may be left out
    kMarkedList,  // a list of those after the opener
    kListOrArgs,  // that, or name[ARGS]{...}
    kList,        // the whole answer is a list of those
    kArguments,   // the whole answer is the arguments of the only tool
    kQwenTags,    // <function=name><parameter=key>value</parameter></function>
    kGlmTags,     // name<arg_key>key</arg_key><arg_value>value</arg_value>
    kGemma,       // call:name{key:<|"|>value<|"|>}
    kPython,      // [name(key="value")], and the opener may be left out
    kHarmony,     // a message to functions.name
  };
  std::string_view name;
  Form form;
  std::string_view opener;
  std::string_view closer;
  std::string_view other_opener;
  bool short_ids = false;  // whether the models' templates insist on ids of nine letters and digits

  // All of them, each of which a tokenizer may have as a special token. None begins with another.
  std::vector<std::string_view> markers() const;
  bool opens_with(std::string_view marker) const { return marker == opener || marker == other_opener; }
  // Whether its values say too little about their types.
  bool needs_types() const {
    return form == Form::kQwenTags || form == Form::kGlmTags || form == Form::kGemma || form == Form::kPython;
  }
};

namespace mistral {
constexpr std::string_view kArguments = "[ARGS]", kCallId = "[CALL_ID]";
}
namespace qwen {
constexpr std::string_view kFunction = "<function=", kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=", kParameterEnd = "</parameter>";
}  // namespace qwen
namespace glm {
constexpr std::string_view kKey = "<arg_key>", kKeyEnd = "</arg_key>";
constexpr std::string_view kValue = "<arg_value>", kValueEnd = "</arg_value>", kCallEnd = "</tool_call>";
}  // namespace glm
namespace gemma {
constexpr std::string_view kCall = "call:", kQuote = "<|\"|>";
}
namespace harmony {
constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>", kConstrain = "<|constrain|>";
constexpr std::string_view kMessage = "<|message|>", kEnd = "<|end|>", kCall = "<|call|>",
                           kReturn = "<|return|>";
inline constexpr std::array kMarkers{kStart, kChannel, kConstrain, kMessage, kEnd, kCall, kReturn};
}  // namespace harmony

// What a model of no known format is made to write when it must call some tool, or one that the request
// names.
inline constexpr ToolSyntax kRequiredCalls{.form = ToolSyntax::Form::kList};
inline constexpr ToolSyntax kNamedCall{.form = ToolSyntax::Form::kArguments};

// How a family of models marks its reasoning.
struct ReasoningSyntax {
  std::string_view name;
  std::string_view opener;
  std::string_view closer;
  bool opener_is_optional = false;  // whether a reply that lacks it begins with reasoning all the same
  bool is_harmony = false;
};

// The value of either flag that turns its parser off.
constexpr std::string_view kNoParser = "none";

// By the values of --tool-call-parser and --reasoning-parser. They throw a UsageError that lists the names.
const ToolSyntax& tool_syntax(std::string_view name);
const ReasoningSyntax& reasoning_syntax(std::string_view name);

std::vector<std::string_view> tool_parser_names();
std::vector<std::string_view> reasoning_parser_names();

// The name of the parser for a model whose chat template mentions certain texts, or nothing.
using Mentions = std::function<bool(std::string_view text)>;
std::string_view tool_parser_for(const Mentions& mentions);
std::string_view reasoning_parser_for(const Mentions& mentions);

}  // namespace tenon
