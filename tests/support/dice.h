#pragma once

#include <initializer_list>

#include "base/random.h"
#include "support/toy_model.h"

namespace tenon::testing {

// Seeded choices that are the same on every platform, which the standard distributions' are not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(random_at(seed, 0)) {}

  int between(int least, int most) {
    return least + static_cast<int>(random_at(seed_, rolls_++) % static_cast<uint64_t>(most - least + 1));
  }
  bool coin() { return between(0, 1) == 1; }
  float real(float least, float most) {
    return std::lerp(least, most, static_cast<float>(between(0, 1 << 24)) * 0x1p-24F);
  }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  DType dtype() { return one_of({DType::kF32, DType::kF16, DType::kBF16}); }

  Toy toy() {
    Toy toy{.vocab_size = between(1, 130), .width = between(1, 50), .mlp_width = between(1, 60)};
    toy.activation = one_of({Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kRelu});
    toy.style = {coin(), coin()};
    toy.rotary = coin();
    toy.gated = coin();
    toy.tied = coin();
    AttentionConfig& attention = toy.attention;
    attention.kv_heads = between(1, 3);
    attention.query_heads = attention.kv_heads * one_of({1, 1, 2, 3, 4, 7});
    attention.head_size = toy.rotary ? one_of({2, 6, 16, 20, 32, 80}) : one_of({1, 5, 16, 33});
    attention.window = one_of({0, 0, 0, 1, 3, 17, 140});
    if (coin()) attention.head_norm_epsilon = 1e-6F;
    if (coin()) attention.fused_qkv = "qkv";
    attention.qkv_style = attention.output_style = toy.style;
    return toy;
  }

 private:
  uint64_t seed_;
  uint64_t rolls_ = 0;
};

}  // namespace tenon::testing
