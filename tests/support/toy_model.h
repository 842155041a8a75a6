#pragma once

#include <cmath>

#include "models/model.h"
#include "nn/attention.h"
#include "nn/embedding.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon::testing {

// A model that can use every op, at any awkward size.
struct Toy {
  int vocab_size = 50;
  int max_length = 300;
  int layers = 2;
  int width = 24;
  int mlp_width = 40;
  AttentionConfig attention{.query_heads = 4, .kv_heads = 2, .head_size = 8};
  Activation activation = Activation::kSilu;
  LinearStyle style;
  bool rotary = true;  // otherwise learned positions and LayerNorm
  bool gated = true;
  bool tied = true;

  Tensor forward(const Scope& root) const {
    const auto norm = rotary ? rms_norm : layer_norm;
    const Table tokens = table(root / "tokens", vocab_size, width);
    Tensor x = embed_tokens(tokens);
    Tensor angles;
    if (rotary) {
      Rope rope{std::vector<float>(attention.head_size / 2), 1.1F};
      for (size_t i = 0; i < rope.frequencies.size(); ++i)
        rope.frequencies[i] = 1 / static_cast<float>(1 + i * i);
      angles = rope_angles(root, rope);
    } else {
      x = add_position_embeddings(table(root / "positions", max_length, width), x);
    }
    for (int i = 0; i < layers; ++i) {
      const Scope layer = root / i;
      x = x + self_attention(layer / "attention", norm(layer / "first", x, 1e-5F), attention, angles);
      const Tensor h = norm(layer / "second", x, 1e-5F);
      x = x + (gated ? gated_mlp(layer, h, mlp_width, activation, style)
                     : plain_mlp(layer / "up", layer / "down", h, mlp_width, activation, style));
    }
    x = norm(root / "last", logit_rows(root, x), 1e-5F);
    return logits(tied ? tokens : table(root / "head", vocab_size, width), x);
  }

  Model model() const {
    return {vocab_size, max_length, [toy = *this](const Scope& root) { return toy.forward(root); }};
  }
};

}  // namespace tenon::testing
