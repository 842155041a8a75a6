#pragma once

#include <array>
#include <span>
#include <string_view>
#include "frontend/field.h"
#include "models/task.h"

namespace tenon {

struct Unsupported {
  std::string_view name;
  // Values that ask for nothing, as JSON. Many clients send them unprompted. Null always passes.
  std::array<std::string_view, 2> neutral;
};

// Throws RequestError if `object` uses one of these members.
void refuse_fields(const Field& object, std::span<const Unsupported> fields);

// Throws RequestError if the request uses a vLLM or OpenAI field that Tenon knows but does not honour.
void refuse_unsupported_fields(const Field& request, Task task = Task::kGenerate);

}  // namespace tenon
