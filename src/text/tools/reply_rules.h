#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>
#include "text/tools/parameter_types.h"
#include "text/tools/reasoning_parser.h"
#include "text/tools/syntax.h"

namespace tenon {

// How the replies to one request are read.
struct ReplyRules {
  const ReasoningSyntax* reasoning = nullptr;
  Thinking thinking = Thinking::kUndecided;
  bool include_reasoning = true;

  const ToolSyntax* calls = nullptr;
  std::vector<std::string> tools;  // their names, sorted; only the one if `is_named`
  bool parallel_calls = true;      // if not, calls after the first are dropped
  bool is_named = false;           // whether the request names the tool to be called
  std::map<std::string, ParameterTypes, std::less<>> parameters;  // of each tool, if the syntax needs them

  bool is_plain() const { return reasoning == nullptr && calls == nullptr; }
  bool is_harmony() const {
    return (reasoning != nullptr && reasoning->is_harmony) ||
           (calls != nullptr && calls->form == ToolSyntax::Form::kHarmony);
  }
  bool has_tool(std::string_view name) const { return std::ranges::binary_search(tools, name); }

  const ParameterTypes& parameters_of(std::string_view tool) const {
    static const ParameterTypes kUnknown;
    const auto found = parameters.find(tool);
    return found != parameters.end() ? found->second : kUnknown;
  }

  size_t held_bytes() const {
    constexpr size_t kEntryBytes = 128;
    size_t bytes = 0;
    for (const std::string& name : tools) bytes += 2 * (kEntryBytes + name.size());
    for (const auto& [tool, types] : parameters) {
      for (const auto& [key, unused] : types.listed) bytes += kEntryBytes + key.size();
    }
    return bytes;
  }
};

}  // namespace tenon
