#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tenon {

// A LoRA adapter's matrices, row-major and in the model's dtype.
struct AdapterWeights {
  // Names the vocabulary's product, whose weight may be the embedding's too.
  static constexpr std::string_view kHead = "lm_head";

  struct Factors {
    int rank = 0;
    std::vector<std::byte> down;  // [rank][inputs], or for a table [entries][rank]
    std::vector<std::byte> up;    // [outputs][rank], times the adapter's scaling

    static auto fields(auto& self) { return std::tie(self.rank, self.down, self.up); }
  };

  std::map<std::string, Factors> layers;  // as the model names them

  static auto fields(auto& self) { return std::tie(self.layers); }
};

}  // namespace tenon
