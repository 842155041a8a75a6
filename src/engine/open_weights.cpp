#include "engine/open_weights.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "checkpoint/dummy_weights.h"
#include "checkpoint/safetensors.h"

namespace tenon {
namespace {

// Buffers that older checkpoints saved, and the second copy of a tied embedding.
bool is_redundant(const std::string& name) {
  constexpr std::array kEndings{".inv_freq", ".attn.bias", ".attn.masked_bias", "lm_head.weight"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace

std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder, const EngineOptions& options,
                                           const Plan& plan) {
  if (options.load_format == LoadFormat::kDummy) return std::make_unique<DummyWeights>(options.seed);

  auto files = std::make_unique<Safetensors>(folder);
  std::vector<StoredTensor> wanted;
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      for (const WeightSlice& slice : weight.slices) {
        files->type_of(slice.tensor);
        wanted.push_back(slice.tensor);
      }
    }
  }
  std::vector<std::string> unused = files->others_than(wanted);
  std::erase_if(unused, is_redundant);
  if (!unused.empty()) {
    log::warning("config.json has no use for {} of the checkpoint's tensors, such as {}", unused.size(),
                 unused.front());
  }
  return files;
}

}  // namespace tenon
