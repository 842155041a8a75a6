#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "frontend/field.h"

// A request's tools and its earlier calls, as a chat template sees them. The functions throw RequestError.
namespace tenon {

// It points into the request.
struct Tool {
  std::string_view name;
  Field description;
  Field parameters;  // a JSON schema, if it is given
  bool is_strict = false;
};

// The request's `tools`, of which there may be none.
std::vector<Tool> read_tools(const Field& request);

// That of its parameters, for objects alone.
Json arguments_schema(const Tool& tool);

Json tools_for_template(const std::vector<Tool>& tools);

// A message's `tool_calls`, with the arguments as objects in place of the API's strings. Those that are
// no object's JSON, as after a reply that was cut off, become {}.
Json calls_for_template(const Field& calls);

// The most memory that parsing those strings can take, in all the messages.
uint64_t bytes_to_parse_calls(const Field& messages);

}  // namespace tenon
