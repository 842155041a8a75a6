#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include "checkpoint/config.h"
#include "checkpoint/quantized/layer_rules.h"

namespace tenon {

// peft's adapter_config.json. Modules are named as in the model that was trained. Everything throws
// ModelError.
class AdapterConfig {
 public:
  // Refuses whatever is not plain LoRA.
  explicit AdapterConfig(const std::filesystem::path& folder);

  // peft would ignore the tensors of a module that the settings leave out.
  void check_targeted(const std::string& module) const;
  // That of B times A, for a module whose tensors have this rank.
  double scaling_of(const std::string& module, int rank) const;

 private:
  using Patterns = std::vector<std::pair<LayerTest, std::string>>;

  Patterns patterns_of(const std::string& key) const;
  // The modules that a list or an expression names.
  std::optional<LayerTest> modules_of(const std::string& key) const;

  Config config_;
  Patterns ranks_;
  Patterns alphas_;
  std::optional<LayerTest> targets_;
  std::optional<LayerTest> excluded_;
  std::vector<int> layers_;  // empty for all
};

}  // namespace tenon
