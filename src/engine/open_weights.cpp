#include "engine/open_weights.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "checkpoint/dummy_weights.h"
#include "checkpoint/linked_weights.h"

namespace tenon {
namespace {

std::vector<StoredTensor> stored_tensors(const Plan& plan) {
  std::vector<StoredTensor> tensors;
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      for (const WeightSlice& slice : weight.slices) {
        if (!slice.tensor.name.empty()) tensors.push_back(slice.tensor);
      }
    }
  }
  return tensors;
}

void warn_of_unused(const Safetensors& files, const std::vector<StoredTensor>& used, const Model& model) {
  // Buffers that older checkpoints saved, and the second copy of a tied embedding.
  constexpr std::array kRedundant{".inv_freq", ".attn.bias", ".attn.masked_bias", "lm_head.weight"};
  std::vector<std::string> unused = files.others_than(used);
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::any_of(kRedundant, [&](const char* ending) { return name.ends_with(ending); }) ||
           std::ranges::any_of(model.unused,
                               [&](const std::string& part) { return name.find(part) != name.npos; });
  });
  if (!unused.empty()) {
    log::warning("config.json has no use for {} of the checkpoint's tensors, such as {}", unused.size(),
                 unused.front());
  }
}

}  // namespace

std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder, const EngineOptions& options,
                                           const Model& model, const Plan& plan) {
  if (options.load_format == LoadFormat::kDummy) return std::make_unique<DummyWeights>(options.seed);

  auto files = std::make_unique<LinkedWeights>(Safetensors(folder, model.aliases));
  std::vector<StoredTensor> own;
  for (const StoredTensor& tensor : stored_tensors(plan)) {
    if (files->own().contains(tensor.name)) {
      own.push_back(tensor);
    } else {
      // Only now, since the other model's weights are not downloaded unless they are needed.
      for (const auto& [key, aliases] : model.linked_parts) {
        const auto linked = options.linked_models.find(key);
        if (linked != options.linked_models.end() && tensor.name.starts_with(aliases.front().prefix)) {
          files->link(linked->second, aliases);
        }
      }
    }
    files->type_of(tensor);
  }
  if (!model.encoder || plan.media) warn_of_unused(files->own(), own, model);
  return files;
}

}  // namespace tenon
