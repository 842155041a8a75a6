#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tenon {

// A GPU that can be planned for by its name.
struct Card {
  // The narrowest type that it multiplies in, on Tenon's kernels.
  enum class Arithmetic : uint8_t { kF16, kBF16, kFp8 };

  std::string_view name;
  std::string_view device;
  std::string_view memory;
  Arithmetic arithmetic = Arithmetic::kBF16;
  bool has_nvlink = false;       // or AMD's like, between all of a host's cards
  std::string_view other_names;  // with commas between them
};

std::span<const Card> known_cards();

// By a name of the table, or as nvidia-smi spells it. Null if there is none.
const Card* find_card(std::string_view name);

}  // namespace tenon
