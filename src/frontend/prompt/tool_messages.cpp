#include "frontend/prompt/tool_messages.h"

#include <nlohmann/json.hpp>

#include "frontend/document.h"
#include "text/tools/reply_event.h"

namespace tenon {
namespace {

constexpr size_t kMaxTools = 1024;

// Of a tool or of a call.
Field function_of(const Field& entry) {
  if (!entry) entry.reject_type("an object");
  if (const Field type = entry["type"]; type && type.text() != "function") {
    type.reject("is {:.100}, and only function is supported", type.text());
  }
  return entry["function"];
}

Json parsed_arguments(const Field& arguments) {
  if (!arguments) return Json::object();
  if (arguments.json().is_object()) return arguments.json();
  try {
    Json parsed = parse_json(arguments.text(), "its text");
    return parsed.is_object() ? std::move(parsed) : Json::object();
  } catch (const JsonError&) {
    return Json::object();
  }
}

}  // namespace

std::vector<Tool> read_tools(const Field& request) {
  const Field list = request["tools"];
  if (!list) return {};
  if (list.size() > kMaxTools) list.reject("holds {} tools, and the limit is {}", list.size(), kMaxTools);
  std::vector<Tool> tools;
  tools.reserve(list.size());
  for (size_t i = 0; i < list.size(); ++i) {
    const Field function = function_of(list.item(i));
    const Tool& tool =
        tools.emplace_back(function["name"].text(), function["description"], function["parameters"],
                           function["strict"].get<bool>().value_or(false));
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes) {
      function["name"].reject("must have 1 to {} bytes, not {}", kMaxToolNameBytes, tool.name.size());
    }
    if (tool.description && !tool.description.is_string()) tool.description.reject_type("a string");
    if (tool.parameters && !tool.parameters.json().is_object()) tool.parameters.reject_type("an object");
  }
  return tools;
}

Json arguments_schema(const Tool& tool) {
  if (!tool.parameters || tool.parameters.json().empty())
    return {{"type", "object"}, {"properties", Json::object()}};
  Json schema = tool.parameters.json();
  schema.emplace("type", "object");
  return schema;
}

// Templates print tools as JSON, so the keys have one order, whichever client sent them.
Json tools_for_template(const std::vector<Tool>& tools) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    Json& entry = list.emplace_back();
    entry["type"] = "function";
    Json& function = entry["function"];
    function["name"] = tool.name;
    if (tool.description) function["description"] = tool.description.json();
    if (tool.parameters) function["parameters"] = tool.parameters.json();
  }
  return list;
}

Json calls_for_template(const Field& calls) {
  Json list = Json::array();
  for (size_t i = 0; i < calls.size(); ++i) {
    const Field function = function_of(calls.item(i));
    Json& entry = list.emplace_back();
    if (const Field id = calls.item(i)["id"]) entry["id"] = id.text();
    entry["type"] = "function";
    entry["function"]["name"] = function["name"].text();
    entry["function"]["arguments"] = parsed_arguments(function["arguments"]);
  }
  return list;
}

uint64_t bytes_to_parse_calls(const Field& messages) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Field calls = messages.item(i)["tool_calls"];
    for (size_t j = 0; calls && j < calls.size(); ++j) {
      const Field arguments = function_of(calls.item(j))["arguments"];
      if (arguments.is_string()) bytes += Document::bytes_to_parse(arguments.text());
    }
  }
  return bytes;
}

}  // namespace tenon
