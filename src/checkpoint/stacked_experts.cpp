#include "checkpoint/stacked_experts.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include "base/error.h"

namespace tenon {
namespace {

// A bound on what a damaged header can ask for.
constexpr int64_t kMostExperts = 4096;

struct Suffix {
  std::string_view stacked;
  std::string_view single;
};

constexpr std::array kSuffixes{Suffix{"", ".weight"},
                               Suffix{".weight", ".weight"},
                               Suffix{"_bias", ".bias"},
                               Suffix{"_blocks", ".weight_blocks"},
                               Suffix{"_scales", ".weight_scales"},
                               Suffix{"_scale_inv", ".weight_scale_inv"}};

std::vector<FileTensor> parts_of(const FileTensor& whole, const StackedTensor& stack,
                                 const std::string& prefix, std::string_view suffix, bool transposed) {
  const auto name_of = [&](const std::string& layer, int expert) {
    return fmt::format("{}{}{}", prefix, name_for_expert(layer, expert), suffix);
  };
  if (stack.layers.front().find(kEachExpert) == std::string::npos) {
    FileTensor renamed = whole;
    renamed.name = name_of(stack.layers.front(), 0);
    return {renamed};
  }

  const std::vector<int64_t>& shape = whole.shape;
  const int64_t layers = std::ssize(stack.layers);
  if (shape.size() < 2 || ((transposed || suffix == ".weight") && shape.size() != 3) || shape[0] < 1 ||
      shape[0] > kMostExperts || shape[transposed ? 2 : 1] % layers != 0 ||
      whole.bytes % (shape[0] * layers) != 0) {
    throw ModelError("{}: {} has shape {}, which is not that of a stack of experts", whole.path(), whole.name,
                     shape);
  }

  std::vector<FileTensor> parts;
  for (int index = 0; index < shape[0] * layers; ++index) {
    FileTensor& part = parts.emplace_back(whole);
    part.stack = whole.name;
    part.name = name_of(stack.layers[index % layers], static_cast<int>(index / layers));
    part.shape.erase(part.shape.begin());
    if (transposed) {
      part.bytes /= shape[0];
      part.offset += part.bytes * (index / layers);
      part.transpose_of =
          index % layers == 0 ? std::make_shared<const FileTensor>(part) : parts[index - 1].transpose_of;
      part.shape = {shape[2] / layers, shape[1]};
      part.first_column = part.shape[0] * (index % layers);
      part.bytes /= layers;
    } else {
      part.shape.front() /= layers;
      part.bytes /= shape[0] * layers;
      part.offset += part.bytes * index;
    }
  }
  return parts;
}

}  // namespace

void unstack(const StackedTensor& stack, std::map<std::string, FileTensor>& tensors) {
  std::vector<FileTensor> singles;
  std::set<std::string> with_inputs_first;  // by prefix; scales lie as their weights do
  for (const auto& [stacked, single] : kSuffixes) {
    const std::string ending = stack.ending + std::string(stacked);
    for (auto entry = tensors.begin(); entry != tensors.end();) {
      const auto& [name, tensor] = *entry;
      if (!name.ends_with(ending)) {
        ++entry;
        continue;
      }
      const std::string prefix = name.substr(0, name.size() - ending.size());
      const bool is_weight = single == ".weight";
      if (is_weight && stack.transposed && (tensor.shape.empty() || tensor.shape.back() != stack.inputs))
        with_inputs_first.insert(prefix);
      const bool transposed =
          (is_weight || single == ".weight_scale_inv") && with_inputs_first.contains(prefix);
      std::ranges::move(parts_of(tensor, stack, prefix, single, transposed), std::back_inserter(singles));
      entry = tensors.erase(entry);
    }
  }
  for (const FileTensor& single : singles) {
    if (!tensors.emplace(single.name, single).second)
      throw ModelError("{}: {} is stored twice, under two names", single.path(), single.name);
  }
}

}  // namespace tenon
