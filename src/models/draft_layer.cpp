#include "models/draft_layer.h"

#include <utility>

namespace tenon {

// A lone layer's keys and values depend only on its inputs, so the model's steps need none of the rest of it.
std::function<Tensor()> follow_model(DraftLayer layer, Tensor hidden, CacheGroup group) {
  const Scope& scope = layer.scope;
  AttentionConfig attention = layer.config.attention;
  attention.window = group.window;
  // Position 0 has no state before it, and heads are trained without it.
  attention.first_position = 1;
  const OwnHeads heads(scope / "self_attn", attention, CacheKind::kSelf);

  const Tensor before = recall_hidden(scope, hidden.width, hidden);
  keep_hidden(scope, hidden);
  const Tensor attended = layer.enter(layer.embed(), before).attended;
  const Tensor qkv = local_linear(heads.slices(), attended, attention.qkv_style);
  heads.prepare(qkv, true, true, rope_angles(scope, layer.config.rope.config));

  return [layer = std::move(layer), heads, width = hidden.width] {
    const Tensor angles = rope_angles(layer.scope, layer.config.rope.config);
    const Tensor embedded = layer.embed();
    const DraftLayer::Inputs in = layer.enter(embedded, recall_hidden(layer.scope, width));
    const Tensor x = in.stream + heads.attend_to_own_rows(in.attended, angles);
    const DraftLayer::Outputs out =
        layer.leave(llama_feed_forward(layer.scope, layer.config, layer.index, x));
    keep_hidden(layer.scope, out.hidden);
    return layer.logits(logit_rows(layer.scope, out.normalized));
  };
}

Tensor embed_as_model(const Trunk& trunk) {
  if (trunk.root.recording().has_encoder) trunk.root.builder().read_features();
  return embed_tokens(trunk.tokens, trunk.embedding_scale);
}

}  // namespace tenon
