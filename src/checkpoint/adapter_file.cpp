#include "checkpoint/adapter_file.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <utility>
#include "base/error.h"
#include "checkpoint/adapter_config.h"

namespace tenon {

namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkElements = 1 << 16;

fs::path weights_in(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / "adapter_config.json", ignored))
    throw ModelError("{} has no adapter_config.json, so it is no adapter that peft has saved",
                     folder.string());
  const fs::path weights = folder / "adapter_model.safetensors";
  if (fs::exists(weights, ignored) || !fs::exists(folder / "adapter_model.bin", ignored)) return weights;
  throw ModelError(
      "{} has adapter_model.bin, a pickle, which Tenon does not read; load it with peft and save it again",
      folder.string());
}

// The model's layers, under each name that transformers has had for them.
class Spellings {
 public:
  explicit Spellings(const AdapterBase& base) {
    for (const AdaptableLayer& layer : base.layers) layers_.emplace(layer.name, &layer);
    for (const AdaptableLayer& layer : base.layers) {
      for (const auto& [prefix, stored] : base.aliases) {
        if (layer.name.starts_with(prefix))
          layers_.emplace(stored + layer.name.substr(prefix.size()), &layer);
      }
    }
    // A model that was trained without its head, or without its tower, lacks the first part of each name.
    for (const auto& [name, layer] : std::map(layers_))
      layers_.emplace(name.substr(name.find('.') + 1), layer);
  }

  const AdaptableLayer* find(const std::string& module) const {
    const std::string_view last = std::string_view(module).substr(module.rfind('.') + 1);
    const bool is_head = last == AdaptableLayer::kHead || module == "proj_out";
    const auto found = layers_.find(is_head ? std::string(AdaptableLayer::kHead) : module);
    return found != layers_.end() ? found->second : nullptr;
  }

 private:
  std::map<std::string, const AdaptableLayer*> layers_;
};

// What one of the file's tensors is.
struct Entry {
  enum class Kind : uint8_t { kDown, kUp, kCopy };

  std::string module;
  Kind kind = Kind::kCopy;
};

Entry entry_of(const FileTensor& tensor) {
  using enum Entry::Kind;
  constexpr std::string_view kWrapper = "base_model.model.";
  constexpr std::array<std::pair<std::string_view, Entry::Kind>, 6> kEndings{{{".lora_A.weight", kDown},
                                                                              {".lora_B.weight", kUp},
                                                                              {".lora_embedding_A", kDown},
                                                                              {".lora_embedding_B", kUp},
                                                                              {".base_layer.weight", kCopy},
                                                                              {".weight", kCopy}}};
  std::string_view name = tensor.name;
  if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
  for (const auto& [ending, kind] : kEndings) {
    if (name.ends_with(ending)) return {std::string(name.substr(0, name.size() - ending.size())), kind};
  }
  return {};
}

[[noreturn]] void refuse_stray(const FileTensor& tensor, const Entry& entry) {
  if (entry.kind == Entry::Kind::kCopy && !tensor.name.ends_with(".base_layer.weight"))
    throw ModelError("{} is not one of LoRA's two matrices, and Tenon would not apply it", tensor.place());
  if (entry.module.find(".experts") != std::string::npos)
    throw ModelError("{} adapts experts, which Tenon does not support", tensor.place());
  throw ModelError(
      "{} adapts {}, which is no linear layer or embedding that this model's tokens pass through. Either the "
      "adapter is for another model, or that is part of a tower, an encoder or a projector, which Tenon does "
      "not adapt",
      tensor.place(), entry.module);
}

void check_shape(const FileTensor& tensor, const std::vector<int64_t>& shape) {
  if (tensor.shape != shape) {
    throw ModelError(
        "{} has shape {}, and this model needs {}; the adapter is for another model, or for a "
        "resized vocabulary",
        tensor.place(), tensor.shape, shape);
  }
  tensor.check_floats(shape);
}

// Calls `use` with each run of a tensor's values, and the index of the first.
template <typename Use>
void for_chunks(const FileTensor& tensor, const Use& use) {
  const auto count = static_cast<int64_t>(tensor.bytes / tensor.element_bytes());
  std::vector<std::byte> stored;
  std::vector<float> values;
  for (int64_t first = 0; first < count; first += kChunkElements) {
    values.resize(std::min(kChunkElements, count - first));
    stored.resize(tensor.element_bytes() * values.size());
    tensor.read(first, stored);
    convert_elements(tensor.float_type().value_or(DType::kF32), stored.data(), DType::kF32,
                     reinterpret_cast<std::byte*>(values.data()), values.size());
    use(std::span<const float>(values), first);
  }
}

// peft saves an adapted embedding or head whole, in the type that it was trained in, changed or not.
void check_unchanged(const FileTensor& copy, const StoredTensor& original, const WeightSource& weights) {
  const DType type = weights.type_of(original);
  std::vector<std::byte> stored;
  for_chunks(copy, [&](std::span<const float> values, int64_t first) {
    stored.resize(size_of(type) * values.size());
    weights.read(original, {first, std::ssize(values)}, stored.data());
    for (size_t i = 0; i < values.size(); ++i) {
      const float own = load_element(type, stored.data(), i);
      if (values[i] == own || values[i] == rounded_to(DType::kBF16, own) ||
          values[i] == rounded_to(DType::kF16, own))
        continue;
      throw ModelError(
          "{} differs from this model's {}, and Tenon does not replace weights; serve the model that the "
          "adapter was trained on, or merge the two with peft",
          copy.place(), original.name);
    }
  });
}

std::vector<std::byte> read_matrix(const FileTensor& tensor, float factor, bool transposes, DType type) {
  const int64_t rows = tensor.shape.front();
  const int64_t columns = tensor.shape.back();
  std::vector<std::byte> matrix(size_of(type) * rows * columns);
  for_chunks(tensor, [&](std::span<const float> values, int64_t at) {
    for (const float value : values) {
      const int64_t place = transposes ? at % columns * rows + at / columns : at;
      store_element(type, matrix.data(), place, value * factor);
      if (!std::isfinite(load_element(type, matrix.data(), place)))
        throw ModelError("{} has a value that is not a finite number in {}", tensor.place(), name_of(type));
      ++at;
    }
  });
  return matrix;
}

}  // namespace

AdapterFile::AdapterFile(const fs::path& folder, const AdapterBase& base)
    : file_(weights_in(folder)), dtype_(base.dtype) {
  const AdapterConfig config(folder);
  const Spellings spellings(base);
  std::map<std::string, std::pair<Layer, std::string>> found;  // with its module's name
  std::vector<std::pair<const FileTensor*, const AdaptableLayer*>> copies;
  for (const std::string& name : file_.others_than({})) {
    const FileTensor& tensor = file_.find(name);
    const Entry entry = entry_of(tensor);
    const AdaptableLayer* adapted = spellings.find(entry.module);
    if (adapted == nullptr) refuse_stray(tensor, entry);
    if (entry.kind == Entry::Kind::kCopy) {
      copies.emplace_back(&tensor, adapted);
      continue;
    }
    Layer& layer = found.try_emplace(adapted->name, Layer{*adapted}, entry.module).first->second.first;
    if (const FileTensor* twin =
            std::exchange(entry.kind == Entry::Kind::kDown ? layer.down : layer.up, &tensor))
      throw ModelError("{} and {} are the same matrix of one layer", tensor.place(), twin->name);
  }
  if (found.empty()) throw ModelError("the adapter in {} has no LoRA weights", folder.string());

  int64_t most_rank = 0;
  for (auto& [layer, module] : found | std::views::values) {
    if (layer.down == nullptr || layer.up == nullptr) {
      throw ModelError("{} lacks the other of its layer's two matrices",
                       (layer.down != nullptr ? layer.down : layer.up)->place());
    }
    const int64_t rank = layer.down->shape.empty() ? 1 : layer.down->shape.front();
    check_shape(*layer.down, {rank, layer.adapted.inputs});
    check_shape(*layer.up, {layer.adapted.outputs, rank});
    config.check_targeted(module);
    layer.rank = static_cast<int>(std::min<int64_t>(rank, std::numeric_limits<int>::max()));
    layer.scaling = static_cast<float>(config.scaling_of(module, layer.rank));
    most_rank = std::max(most_rank, rank);
    layers_.push_back(std::move(layer));
  }
  if (most_rank > base.most_rank) {
    throw UsageError("the adapter in {} has rank {}, and --max-lora-rank is {}; raise it", folder.string(),
                     most_rank, base.most_rank);
  }

  const std::unique_ptr<WeightSource> weights =
      !copies.empty() && base.open_weights ? base.open_weights() : nullptr;
  for (const auto& [copy, layer] : copies) {
    check_shape(*copy, layer->weight.shape);
    if (weights) check_unchanged(*copy, layer->weight, *weights);
  }
}

AdapterWeights AdapterFile::read() const {
  AdapterWeights weights;
  for (const auto& [adapted, down, up, rank, scaling] : layers_) {
    weights.layers[adapted.name] = {rank, read_matrix(*down, 1, adapted.is_table, dtype_),
                                    read_matrix(*up, scaling, false, dtype_)};
  }
  return weights;
}

}  // namespace tenon
