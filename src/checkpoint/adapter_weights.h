#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>
#include "checkpoint/weight_source.h"

namespace tenon {

// One of a model's linear layers or tables, which a LoRA adapter may change.
struct AdaptableLayer {
  // Names the vocabulary's product, whose weight may be the embedding's too.
  static constexpr std::string_view kHead = "lm_head";

  std::string name;
  StoredTensor weight;
  int inputs = 0;  // of a table, its entries
  int outputs = 0;
  bool is_table = false;
};

// An adapter's matrices, row-major and in the model's dtype.
struct AdapterWeights {
  struct Factors {
    int rank = 0;
    std::vector<std::byte> down;  // [rank][inputs], or for a table [entries][rank]
    std::vector<std::byte> up;    // [outputs][rank], times the adapter's scaling

    static auto fields(auto& self) { return std::tie(self.rank, self.down, self.up); }
  };

  std::map<std::string, Factors> layers;  // by AdaptableLayer::name
};

}  // namespace tenon
