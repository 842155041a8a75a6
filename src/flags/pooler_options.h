#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tenon {

// What a request asks of a model that pools: one row for a text, or one for each of its tokens.
enum class PoolingTask : uint8_t { kEmbed, kClassify, kTokenEmbed, kTokenClassify };

constexpr std::array<std::string_view, 4> kPoolingTaskNames{"embed", "classify", "token_embed",
                                                            "token_classify"};

constexpr std::string_view name_of(PoolingTask task) {
  return kPoolingTaskNames.at(static_cast<size_t>(task));
}
constexpr bool is_per_token(PoolingTask task) { return task >= PoolingTask::kTokenEmbed; }
constexpr bool embeds(PoolingTask task) {
  return task == PoolingTask::kEmbed || task == PoolingTask::kTokenEmbed;
}

// The part of --pooler-config that is not the engine's.
struct PoolerOptions {
  std::optional<PoolingTask> task;  // of a request that names none
  bool per_token = false;           // the same, whichever kind of row the model gives
  std::optional<bool> normalizes;   // use_activation, for embeddings
  std::optional<bool> activates;    // and for classes
  std::optional<int> dimensions;
  double logit_mean = 0;
  double logit_sigma = 1;

  bool operator==(const PoolerOptions&) const = default;
};

}  // namespace tenon
