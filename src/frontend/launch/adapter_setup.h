#pragma once

#include <functional>
#include "flags/flags.h"

namespace tenon {

// Calls `use` with settings whose model is a whole one, and that leave room for their adapters. If the model
// proves to be an adapter, `use` is called again with its base. With `to_run`, the adapters are found or
// downloaded first. Throws ModelError or UsageError.
void with_base_model(ServeSettings settings, bool to_run,
                     const std::function<void(const ServeSettings&)>& use);

}  // namespace tenon
