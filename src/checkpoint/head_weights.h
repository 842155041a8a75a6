#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>
#include "checkpoint/safetensors.h"

namespace tenon {

// Which of the two large tables a draft head has of its own. It shares the model's others.
struct HeadTables {
  bool embedding = false;
  bool vocabulary = true;
};

// A copy of the model's embedding does not count as the head's own. Until a folder's weights are there, it
// gives what is usual.
HeadTables find_head_tables(const std::filesystem::path& head, const std::filesystem::path& model);

// A model's weights, and under kScope those of a draft head that has a folder of its own.
class HeadWeights final : public WeightSource {
 public:
  static constexpr std::string_view kScope = "draft_head";
  // A vector that is made from the head's d2t; see op::SpreadLogits.
  static constexpr std::string_view kSources = "logit_sources";

  explicit HeadWeights(const std::filesystem::path& folder);

  static bool is_the_heads(const StoredTensor& tensor) { return tensor.name.starts_with(kScope); }
  static bool is_made(const StoredTensor& tensor) { return tensor.name.ends_with(kSources); }

  const Safetensors& files() const { return files_; }
  // For a head with logits for only `drafted` of the model's tokens. Throws ModelError.
  void map_tokens(int drafted, int vocab_size);
  void join(std::unique_ptr<WeightSource> model) { model_ = std::move(model); }

  DType type_of(const StoredTensor& tensor) const override;
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override;
  bool read_quantized(const StoredTensor& tensor, Channels channels,
                      const QuantizedRows& out) const override {
    return !is_the_heads(tensor) && model_->read_quantized(tensor, channels, out);
  }
  void drop_buffers() override { model_->drop_buffers(); }

 private:
  Safetensors files_;
  std::vector<float> sources_;
  std::unique_ptr<WeightSource> model_;
};

}  // namespace tenon
