#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>
#include "checkpoint/adapter_weights.h"
#include "checkpoint/safetensors.h"

namespace tenon {

// What an adapter has to fit.
struct AdapterBase {
  std::vector<AdaptableLayer> layers;
  std::vector<Alias> aliases;
  DType dtype = DType::kF32;
  int most_rank = 0;
  // Opens the model's weights, for an adapter that has copies of some. Empty if they are dummies.
  std::function<std::unique_ptr<WeightSource>()> open_weights;
};

// A LoRA adapter as peft saves it. It keeps the file open, so that may be renamed or deleted.
class AdapterFile {
 public:
  // Throws ModelError unless all of it can be applied, and UsageError if its rank is too high.
  AdapterFile(const std::filesystem::path& folder, const AdapterBase& base);

  // Throws Error for a value that is not finite, or if the file has been written to since it was opened.
  AdapterWeights read() const;

 private:
  struct Layer {
    AdaptableLayer adapted;
    const FileTensor* down = nullptr;
    const FileTensor* up = nullptr;
    int rank = 0;
    float scaling = 1;
  };

  Safetensors file_;
  DType dtype_;
  std::vector<Layer> layers_;
};

}  // namespace tenon
