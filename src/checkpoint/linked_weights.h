#pragma once

#include <map>

#include "checkpoint/quantized/quantized_layer.h"
#include "checkpoint/safetensors.h"

namespace tenon {

// A checkpoint, and other models' for the tensors that it lacks.
class LinkedWeights final : public WeightSource {
 public:
  explicit LinkedWeights(Safetensors own) : own_(std::move(own)) {}

  const Safetensors& own() const { return own_; }
  // For the names that begin as the aliases do.
  void link(const std::filesystem::path& folder, const std::vector<Alias>& aliases) {
    linked_.try_emplace(aliases.front().prefix, folder, aliases);
  }

  DType type_of(const StoredTensor& tensor) const override { return holder_of(tensor).type_of(tensor); }
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override {
    holder_of(tensor).read(tensor, runs, out);
  }

  void drop_buffers() override {
    own_.drop_buffers();
    for (auto& [prefix, files] : linked_) files.drop_buffers();
  }

  const Safetensors& holder_of(const StoredTensor& tensor) const {
    for (const auto& [prefix, files] : linked_) {
      if (tensor.name.starts_with(prefix) && !holds_in_any_form(own_, tensor.name)) return files;
    }
    return own_;
  }

 private:
  Safetensors own_;
  std::map<std::string, Safetensors> linked_;
};

}  // namespace tenon
