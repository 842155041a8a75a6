#pragma once

#include <functional>
#include <string>
#include <vector>

#include <set>
#include "checkpoint/config.h"
#include "checkpoint/quantized/packing.h"

namespace tenon {

// A layer, as a quantization_config can refer to it.
struct LayerName {
  enum class Kind : uint8_t {
    kLinear,
    kTower,       // a linear layer of the encoder or projector that feeds a language model
    kTransposed,  // GPT-2's Conv1D
    kHead,
    kEmbedding,
    kParameter,  // a matrix that transformers does not hold in a layer
  };

  Kind kind = Kind::kLinear;
  std::vector<std::string> spellings;
};

using LayerTest = std::function<bool(const LayerName&)>;

// The first rule that applies to a layer decides, and a layer with none is not quantized.
struct LayerRule {
  LayerTest applies;
  Packing packing;
};

LayerTest of_kind(std::vector<LayerName::Kind> kinds);

// Each of these holds if it does for any spelling.
LayerTest named(std::string name);
LayerTest name_contains(std::string text);
// `path` is one or more whole parts of the name, which dots divide.
LayerTest name_has_path(const std::string& path);
// As Python's fnmatch.
LayerTest name_fits(std::string wildcards);
// Whether the layer is, or lies inside, one of `paths`.
LayerTest lies_in(std::set<std::string> paths);
// As Python's re.match. If the pattern is bad, `key` of `config`, which holds it, is rejected.
LayerTest name_matches(const std::string& pattern, const Config& config, const std::string& key);

}  // namespace tenon
