#pragma once

#include <initializer_list>
#include <vector>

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

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (int i = 1; i < std::ssize(items); ++i) std::swap(items[i], items[between(0, i)]);
  }

  DType dtype() { return one_of({DType::kF32, DType::kF16, DType::kBF16}); }

  Toy toy() {
    Toy toy{.vocab_size = between(1, 130), .width = between(1, 50), .gated = coin(), .tied = coin()};
    toy.mlp = {between(1, 60),
               one_of({Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kRelu})};
    toy.mlp.style = {coin(), coin()};
    if (toy.gated && between(0, 2) == 0) {
      toy.mlp = {
          toy.mlp.width, Activation::kGegelu, {.bias = coin()}, GatedMlpConfig::Layout::kInterleaved, 0.7F};
    }
    AttentionConfig& attention = toy.attention;
    attention.kv_heads = between(1, 3);
    attention.query_heads = attention.kv_heads * one_of({1, 1, 2, 3, 4, 7});
    attention.head_size = one_of({1, 2, 6, 16, 20, 33, 80});
    toy.rotated_pairs =
        one_of({0, attention.head_size / 2, attention.head_size / 2, attention.head_size / 3});
    attention.window = one_of({0, 0, 0, 0, 0, 1, 3, 17, 140});
    if (coin()) attention.sparse = {one_of({1, 5, 16, 64, 130}), between(1, 3), between(1, 9), between(0, 2)};
    if (coin()) attention.head_norm_epsilon = 1e-6F;
    if (coin()) attention.fused_qkv = "qkv";
    attention.fused_by_group = coin();
    attention.qkv_style = attention.output_style = toy.mlp.style;
    return toy;
  }

  Toy recurrent_toy(int least_size = 1) {
    Toy hybrid = toy();
    const int key_heads = between(1, 3);
    const auto size = [&] { return std::max(least_size, one_of({1, 7, 16, 20, 80, 128})); };
    hybrid.delta_rule = {
        key_heads, key_heads * one_of({1, 2, 3}), size(), size(), one_of({1, 2, 4, 4, 8}), 1e-5F, coin()};
    if (between(0, 5) == 0) hybrid.delta_rule = {2, 20, 16, 16, 4, 1e-5F};  // whose gates take several lines
    hybrid.attention.fused_qkv.reset();
    hybrid.attention.gates_results = true;
    return hybrid;
  }

  Toy toy_with_experts() {
    Toy mixed = toy();
    Routing& routing =
        mixed.routing.emplace(Routing{.score = one_of({Routing::Score::kSoftmax, Routing::Score::kSigmoid}),
                                      .normalizes = coin(),
                                      .scale = 1.5F,
                                      .groups = between(1, 3)});
    const int group_size = one_of({2, 3, 7, 23});
    routing.experts = routing.groups * group_size;
    routing.top_groups = between(1, routing.groups);
    routing.top_k = between(1, std::min(5, routing.top_groups * group_size));
    mixed.biases_choice = routing.score == Routing::Score::kSigmoid && coin();

    AttentionConfig& attention = mixed.attention;
    attention.sinks = coin();
    attention.soft_cap = one_of({0.0F, 1.5F});
    attention.norms_values = attention.head_norm_epsilon && coin();
    attention.values_are_keys = !attention.fused_qkv && coin();
    return mixed;
  }

 private:
  uint64_t seed_;
  uint64_t rolls_ = 0;
};

}  // namespace tenon::testing
