#include "plan/cards.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>
#include <string>

namespace tenon {
namespace {

using enum Card::Arithmetic;

// Capacities as PyTorch reports them, which is less than the box says. They vary by a few tenths of a GiB
// with the driver, and these are at the low end.
constexpr auto kCards = std::to_array<Card>({
    {"t4", "cuda", "14.58GiB", kF16},
    {"a10g", "cuda", "21.98GiB"},
    {"l4", "cuda", "22.03GiB", kFp8},
    {"l20", "cuda", "44.52GiB", kFp8},
    {"l40s", "cuda", "44.39GiB", kFp8},
    {"a100-40gb", "cuda", "39.49GiB", kBF16, true, "a100-sxm4-40gb"},
    {"a100-80gb", "cuda", "79.15GiB", kBF16, true, "a100-sxm4-80gb"},
    {"a100-40gb-pcie", "cuda", "39.49GiB", kBF16, false, "a100-pcie-40gb"},
    {"a100-80gb-pcie", "cuda", "79.15GiB"},
    {"h100", "cuda", "79.09GiB", kFp8, true, "h100-80gb-hbm3,h100-sxm"},
    {"h100-pcie", "cuda", "79.09GiB", kFp8},
    {"h20", "cuda", "95.00GiB", kFp8, true},
    {"h200", "cuda", "139.70GiB", kFp8, true},
    {"b200", "cuda", "178.34GiB", kFp8, true},
    {"rtx3090", "cuda", "23.58GiB"},
    {"rtx4090", "cuda", "23.51GiB", kFp8},
    {"rtx5090", "cuda", "31.31GiB", kFp8},
    {"rtx-pro-6000", "cuda", "94.97GiB", kFp8},
    {"mi100", "rocm", "31.98GiB"},
    {"mi300x", "rocm", "191.69GiB", kBF16, true},
});

// "NVIDIA GeForce RTX 4090", "rtx-4090" and "rtx4090" are one card.
std::string essence_of(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNoise{"nvidia",   "geforce",   "tesla", "amd",
                                                    "instinct", "blackwell", "maxq",  "workstation",
                                                    "server",   "edition"};
  std::string kept;
  for (const char c : name) {
    if (c != ' ' && c != '-' && c != '_')
      kept += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  for (const std::string_view word : kNoise) {
    if (const size_t at = kept.find(word); at != std::string::npos) kept.erase(at, word.size());
  }
  return kept;
}

}  // namespace

std::span<const Card> known_cards() { return kCards; }

const Card* find_card(std::string_view name) {
  const std::string wanted = essence_of(name);
  const auto is_wanted = [&](auto other) { return essence_of({other.begin(), other.end()}) == wanted; };
  const auto* card = std::ranges::find_if(kCards, [&](const Card& known) {
    return is_wanted(known.name) || std::ranges::any_of(std::views::split(known.other_names, ','), is_wanted);
  });
  return card != kCards.end() ? card : nullptr;
}

}  // namespace tenon
