#include "ranks/load/open_weights.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/log.h"
#include "checkpoint/dummy_weights.h"
#include "checkpoint/head_weights.h"
#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/quantized/quantized_weights.h"
#include "models/with_pooling.h"
#include "plan/speculation.h"
#include "plan/weight_formats.h"

namespace tenon {
namespace {

// "model.layers.3." for all of that layer's tensors, and "lm_head." for the head's.
std::string layer_with(const std::string& name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end > dot + 1 && end != std::string::npos && name[end] == '.') return name.substr(0, end + 1);
  }
  return name.substr(0, name.rfind('.') + 1);
}

// AutoGPTQ gives every layer a bias, whether the model has one or not.
bool is_zero_bias(const FileTensor& tensor) {
  constexpr uint64_t kLongestBias = 1 << 22;
  if (!tensor.name.ends_with(".bias") || tensor.bytes > kLongestBias) return false;
  std::vector<std::byte> bytes(tensor.bytes);
  tensor.read(0, bytes);
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

// A layer without one of its tensors computes something else. One that is left out whole was asked to be.
void check_unused(const Safetensors& files, const std::vector<StoredTensor>& used, const Model& model,
                  bool warns) {
  // Buffers that older checkpoints saved, and the second copy of a tied embedding.
  constexpr std::array kRedundant{".inv_freq", ".attn.bias", ".attn.masked_bias", "lm_head.weight"};
  // Tenon finds the scales of activations and of the cache as it runs.
  constexpr std::array kCalibration{
      ".input_scale",       ".input_global_scale", ".input_zero_point", ".output_scale",
      ".output_zero_point", ".activation_scale",   ".q_scale",          ".k_scale",
      ".v_scale",           ".kv_scale",           ".prob_scale",       ".q_zero_point",
      ".k_zero_point",      ".v_zero_point"};
  std::vector<std::string> unused = files.others_than(used);
  std::erase_if(unused, [&](const std::string& name) {
    const auto ends = [&](const char* ending) { return name.ends_with(ending); };
    return std::ranges::any_of(kRedundant, ends) || std::ranges::any_of(kCalibration, ends) ||
           std::ranges::any_of(model.unused,
                               [&](const std::string& part) { return name.find(part) != name.npos; });
  });
  std::set<std::string> layers;
  for (const StoredTensor& tensor : used) layers.insert(layer_with(files.find(tensor.name).name));
  std::erase_if(unused, [&](const std::string& name) { return is_zero_bias(files.find(name)); });
  for (const std::string& name : unused) {
    if (!layers.contains(layer_with(name))) continue;
    throw ModelError(
        "{} holds {}, and config.json describes a layer that has no use for it; the two do not match",
        files.find(name).path(), name);
  }
  if (warns && !unused.empty()) {
    log::warning("config.json has no use for {} of the checkpoint's tensors, such as {}", unused.size(),
                 unused.front());
  }
}

// Fine-tuning with transformers drops the layer, and leaves its mention in config.json.
void check_mtp(const std::filesystem::path& folder, const Safetensors& files, const DraftHead& head) {
  const auto is_the_heads = [&](const std::string& name) { return name.starts_with(head.prefix); };
  if (std::ranges::any_of(files.others_than({}), is_the_heads)) return;
  throw ModelError("the weights in {} have no MTP layer ({}*); give --speculative-config another method",
                   folder.string(), head.prefix);
}

// Finds and checks each tensor that the plan's weights are made of.
class Inventory {
 public:
  Inventory(const std::filesystem::path& folder, const EngineOptions& options, const Model& model)
      : options_(options),
        model_(model),
        files_(std::make_unique<LinkedWeights>(Safetensors(folder, model.aliases, model.stacked_tensors))) {
    for (const std::string& name : model.module_folders) files_->link(folder / name, {{name + ".", ""}});
    if (options.speculation.method == SpeculationOptions::Method::kMtp)
      check_mtp(folder, files_->own(), *model.draft_head);
    if (options.speculation.method != SpeculationOptions::Method::kEagle3) return;
    head_ = std::make_unique<HeadWeights>(options.speculation.folder);
    if (const int drafted = model.draft_head->vocab_size; drafted > 0)
      head_->map_tokens(drafted, model.vocab_size);
  }

  void add(const Weight& weight) {
    for (const WeightSlice& slice : weight.slices) {
      const StoredTensor& tensor = slice.tensor;
      if (tensor.name.empty() || is_derived(tensor.name)) continue;
      if (head_ && HeadWeights::is_the_heads(tensor)) {
        head_->type_of(tensor);
        if (!HeadWeights::is_made(tensor)) of_head_.push_back(tensor);
      } else if (is_stored_quantized(model_, weight)) {
        add_quantized(tensor, weight);
        check_same_order(weight.slices.front().tensor.name, tensor.name);
      } else if (weight.role == Weight::Role::kGate && is_quantized_in_files(tensor)) {
        add_quantized(tensor, weight);
      } else {
        add_plain(tensor);
      }
    }
  }

  void check_rest(bool warns) const {
    check_unused(files_->own(), own_, model_, warns);
    if (head_) check_unused(head_->files(), of_head_, {.unused = {"d2t", "t2d", "embed_tokens"}}, true);
  }

  std::unique_ptr<WeightSource> take() {
    std::unique_ptr<WeightSource> weights;
    if (layers_.empty()) {
      weights = std::move(files_);
    } else {
      weights = std::make_unique<QuantizedWeights>(std::move(files_), std::move(layers_), std::move(order_));
    }
    if (!head_) return weights;
    head_->join(std::move(weights));
    return std::move(head_);
  }

 private:
  // Links only now, since the other model's weights are not downloaded unless they are needed.
  const Safetensors& holder_of(const StoredTensor& tensor) {
    if (holds_in_any_form(files_->own(), tensor.name)) return files_->own();
    for (const auto& [key, aliases] : model_.linked_parts) {
      const auto linked = options_.linked_models.find(key);
      if (linked != options_.linked_models.end() && tensor.name.starts_with(aliases.front().prefix)) {
        files_->link(linked->second, aliases);
      }
    }
    return files_->holder_of(tensor);
  }

  bool is_quantized_in_files(const StoredTensor& tensor) {
    return model_.quantization_config &&
           model_.quantization_config->packing_of(tensor).layout != Packing::Layout::kPlain &&
           quantized_form_of(holder_of(tensor), tensor) != nullptr;
  }

  void add_plain(const StoredTensor& tensor) {
    const Safetensors& holder = holder_of(tensor);
    check_unquantized(holder, tensor,
                      model_.quantization_config
                          ? "either config.json leaves it out, or it is a router, an embedding or another "
                            "layer that Tenon reads only unquantized"
                          : "no quantization_config in config.json says so");
    holder.type_of(tensor);
    if (&holder == &files_->own()) own_.push_back(tensor);
  }

  void add_quantized(const StoredTensor& tensor, const Weight& weight) {
    if (layers_.contains(tensor.name)) return;
    const Packing packing = model_.quantization_config->packing_of(tensor);
    if (weight.format.is_quantized() && packing.format(weight.inputs) != weight.format) {
      throw ModelError(
          "config.json quantizes {} unlike the first expert of its layer, and Tenon computes them as one "
          "product",
          layer_of(tensor.name));
    }

    const Safetensors& holder = holder_of(tensor);
    QuantizedLayer layer = find_quantized_layer(holder, tensor, weight.inputs, packing);
    if (&holder == &files_->own()) {
      for (const std::string& name : layer.tensors) own_.push_back({name});
    }
    order_.push_back(&layers_.emplace(tensor.name, std::move(layer)).first->second);
  }

  void check_same_order(const std::string& first, const std::string& other) const {
    if (layers_.at(first).order == layers_.at(other).order) return;
    throw ModelError(
        "{} and {} have different activation orders (g_idx), and Tenon computes them as one product",
        layer_of(first), layer_of(other));
  }

  const EngineOptions& options_;
  const Model& model_;
  std::unique_ptr<LinkedWeights> files_;
  QuantizedWeights::Layers layers_;
  std::vector<const QuantizedLayer*> order_;
  std::vector<StoredTensor> own_;
  std::unique_ptr<HeadWeights> head_;  // if it has a folder of its own
  std::vector<StoredTensor> of_head_;
};

}  // namespace

Model open_model(const std::filesystem::path& folder, const EngineOptions& options) {
  const Config config = Config::read(folder, options.hf_overrides, options.linked_models);
  Model model = with_pooling(
      options.load_format == LoadFormat::kDummy ? read_model(config) : read_model(config, folder), config,
      folder, options.pooling);
  if (model.pooling && model.pooling->lacks_label_tokens)
    throw UsageError("classifier_from_token names tokens, and there is no tokenizer to look them up in");
  return with_draft_head(std::move(model), folder, options);
}

std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder, const EngineOptions& options,
                                           const Model& model, const Plan& plan) {
  if (options.load_format == LoadFormat::kDummy)
    return std::make_unique<DummyWeights>(options.seed.value_or(0));

  Inventory inventory(folder, options, model);
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      for (int expert = 0; expert < weight.experts; ++expert) inventory.add(weight.of_expert(expert));
    }
  }
  inventory.check_rest(!model.encoder || plan.media);
  return inventory.take();
}

}  // namespace tenon
