#pragma once

#include <cmath>

#include "models/model.h"
#include "nn/attention.h"
#include "nn/delta_rule.h"
#include "nn/embedding.h"
#include "nn/experts.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon::testing {

// A model that can use every op, at any awkward size.
struct Toy {
  int vocab_size = 50;
  int max_length = 300;
  int layers = 2;
  int width = 24;
  GatedMlpConfig mlp{.width = 40};
  AttentionConfig attention{.query_heads = 4, .kv_heads = 2, .head_size = 8};
  int rotated_pairs = 4;  // with none, learned positions and LayerNorm
  bool gated = true;
  bool tied = true;
  std::optional<WeightFormat> format;  // as a quantized checkpoint would have

  // With experts, each layer also has the norms, gates and caps of Gemma's.
  std::optional<Routing> routing;
  bool biases_choice = false;
  // With it, each layer also has a recurrent block, and a gate of one channel.
  std::optional<DeltaRuleConfig> delta_rule;

  Tensor experts_block(const Scope& layer, Tensor x) const {
    const Tensor h = rms_norm(layer / "third", x, 1e-5F);
    RouterConfig router{.routing = *routing, .bias = mlp.style.bias};
    (biases_choice ? router.choice_bias : router.expert_scales) = layer / "by_expert.weight";
    x = x + routed_mlps(layer / "experts", h, route(layer / "router", h, router), mlp);

    Tensor wide = linear(layer / "wide", x, 3 * kPanel, {}, {.scale = 0.7F});
    wide = Normalized{layer, wide, replicated_vector(layer / "runs", kPanel, 1, 0.5F), 1e-5F}.value();
    const Tensor gate = clamp(take_columns(layer, wide, {3, 3 + 2 * kPanel - 5}), layer / "low",
                              layer / "high.weight", mlp.activation);
    const Tensor branch =
        linear(layer / "back", join_columns(layer, {multiply(layer, gate, wide, kPanel), h}), width, {});
    return x + Normalized{layer, branch, constant_vector(layer, width, 1), 1e-5F,
                          replicated_vector(layer / "scalar", 1)};
  }

  Tensor recurrent_block(const Scope& layer, Tensor x) const {
    const Tensor h = rms_norm(layer / "fourth", x, 1e-5F);
    x = x + gated_delta_net(layer / "recurrent", h, *delta_rule);
    return add(layer, x, times_sigmoid(layer, h, small_linear({{layer / "gate", 1, {0, 1}}}, h)));
  }

  Tensor forward(const Scope& root) const {
    const auto norm = [&](const Scope& scope, Tensor x, float epsilon) {
      return rotated_pairs > 0 ? rms_norm(scope, x, epsilon) : layer_norm(scope, x, epsilon);
    };
    const Table tokens{root / "tokens", vocab_size, width};
    Tensor x = embed_tokens(tokens);
    Tensor angles;
    if (rotated_pairs > 0) {
      Rope rope{std::vector<float>(rotated_pairs), 1.1F};
      for (int i = 0; i < rotated_pairs; ++i) rope.frequencies[i] = 1 / static_cast<float>(1 + i * i);
      angles = rope_angles(root, {rope});
    } else {
      x = add_position_embeddings({root / "positions", max_length, width}, x);
    }
    x = through_layers(root, layers, x, [&](const Scope& layer, int /*index*/, Tensor y) {
      y = y + self_attention(layer / "attention", norm(layer / "first", y, 1e-5F), attention, angles);
      if (delta_rule) y = recurrent_block(layer, y);
      if (routing) return experts_block(layer, y);
      const Tensor h = norm(layer / "second", y, 1e-5F);
      return y + (gated ? gated_mlp(layer, h, mlp)
                        : plain_mlp(layer / "up", layer / "down", h, mlp.width, mlp.activation, mlp.style));
    });
    x = norm(root / "last", logit_rows(root, x), 1e-5F);
    x = logits(tied ? tokens : Table{root / "head", vocab_size, width}, x);
    return routing ? adjust_logits(root, x, 0.9F, {}, 3) : x;
  }

  Model model() const {
    Model model{vocab_size, max_length, [toy = *this](const Scope& root) { return toy.forward(root); }};
    if (format) {
      model.stored_format = [layers = *format](const StoredTensor& tensor, int /*inputs*/) {
        return tensor.name.starts_with("tokens") &&
                       (layers.reordered || layers.code == WeightFormat::Code::kNvFp4)
                   ? WeightFormat{}
                   : layers;
      };
    }
    return model;
  }
};

}  // namespace tenon::testing
