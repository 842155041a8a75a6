#include "models/mtp.h"

#include <utility>
#include "models/draft_layer.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {

DraftHead mtp_head(LlamaConfig config, int index, const MtpNames& names, CacheGroup group) {
  const auto follow = [config = std::move(config), index, names, group](const Trunk& trunk) {
    const Scope own = Scope(trunk.root.recording()) / names.scope;
    const Scope layer = own / names.layer;
    const auto norm = [epsilon = config.norm_epsilon, offset = config.norm_offset](
                          const Scope& scope, Tensor x) { return rms_norm(scope, x, epsilon, offset); };
    const auto enter = [=](Tensor embedded, Tensor before) {
      const Tensor both = join_columns(
          own, {norm(own / names.embedding_norm, embedded), norm(own / names.hidden_norm, before)});
      const Tensor x = linear(own / names.projection, both, before.width, {});
      return DraftLayer::Inputs{x, norm(layer / "input_layernorm", x)};
    };
    const auto leave = [=](Tensor x) {
      const Tensor normalized = norm(own / names.final_norm, x);
      return DraftLayer::Outputs{normalized, normalized};
    };
    return follow_model({layer, config, index, [=] { return embed_as_model(trunk); }, enter, leave,
                         [=](Tensor x) { return logits(trunk.vocabulary, x); }},
                        norm(trunk.final_norm, trunk.stream), group);
  };
  return {.follow = follow,
          .prefix = names.scope + ".",
          .unquantized_prefix = names.scope + "." + names.projection};
}

}  // namespace tenon
