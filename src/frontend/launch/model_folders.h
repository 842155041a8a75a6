#pragma once

#include <filesystem>

#include "flags/flags.h"
#include "plan/report.h"

// From a model as the user names it to files on the disk. Each function throws ModelError or UsageError.
namespace tenon {

struct ModelFolders {
  std::filesystem::path model;
  std::filesystem::path tokenizer;
  ServeOptions options;  // those given, with the engine's devices and linked_models filled in
};

// Finds everything that serving with `settings` needs, and downloads what is missing. A GPU that cannot be
// used is refused before any download, and a model that is unsupported or does not fit before any large one.
ModelFolders gather_model(const ServeSettings& settings);

// Downloads only configurations.
PlanReport plan_model(const ServeSettings& settings);

}  // namespace tenon
