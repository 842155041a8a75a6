#pragma once

#include "frontend/field.h"
#include "models/task.h"

namespace tenon {

// Throws RequestError if the request uses a vLLM or OpenAI field that Tenon knows but does not honour.
void refuse_unsupported_fields(const Field& request, Task task = Task::kGenerate);

}  // namespace tenon
