#include <algorithm>

#include <cmath>
#include "base/error.h"
#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/quantized/quantized_layer.h"

namespace tenon {
namespace {

using Layout = Packing::Layout;

const FileTensor* packed_codes_of(const Safetensors& files, const std::string& tensor) {
  if (!tensor.ends_with(".weight")) return nullptr;
  const FileTensor* codes = files.search(layer_of(tensor) + ".qweight");
  if (codes == nullptr) codes = files.search(tensor + "_packed");
  return codes != nullptr ? codes : files.search(tensor + "_blocks");
}

std::vector<int32_t> read_words(const FileTensor& tensor, int64_t count) {
  std::vector<int32_t> words(count);
  tensor.read(0, std::as_writable_bytes(std::span(words)));
  return words;
}

class LayerFinder {
 public:
  LayerFinder(const Safetensors& files, const std::string& matrix, QuantizedLayer& layer)
      : files_(files),
        name_(layer_of(matrix)),
        layer_(layer),
        outputs_(layer.outputs),
        inputs_(layer.inputs),
        groups_(layer.format.groups(layer.inputs)),
        per_word_(layer.codes_per_word()) {}

  void find() {
    if (const FileTensor* plain = files_.search(name_ + ".weight"); plain != nullptr && plain->float_type()) {
      throw ModelError("{}: {} has type {}, but config.json says that the layer is quantized", plain->path(),
                       plain->name, plain->type);
    }
    if (layer_.is_by_columns()) {
      find_columns();
    } else if (layer_.format.is_fp4()) {
      find_fp4();
    } else {
      find_rows();
    }
  }

 private:
  const FileTensor* optional(const std::string& part) {
    const FileTensor* tensor = files_.search(name_ + "." + part);
    if (tensor != nullptr) layer_.tensors.push_back(name_ + "." + part);
    return tensor;
  }

  const FileTensor* required(const std::string& part) {
    layer_.tensors.push_back(name_ + "." + part);
    return &files_.find(layer_.tensors.back());
  }

  void find_columns() {
    const int64_t output_words = ceil_div(outputs_, per_word_);
    layer_.codes = required("qweight");
    layer_.codes->check("I32", layer_.packing.layout == Layout::kAwq
                                   ? std::vector{inputs_, output_words}
                                   : std::vector{ceil_div(inputs_, per_word_), outputs_});
    layer_.scales = required("scales");
    layer_.scales->check_floats({groups_, outputs_});

    const FileTensor* zeros = layer_.format.has_zeros ? required("qzeros") : optional("qzeros");
    if (zeros != nullptr) zeros->check("I32", {groups_, output_words});
    if (layer_.format.has_zeros) {
      layer_.zeros = zeros;
    } else if (zeros != nullptr) {
      check_symmetric(*zeros);
    }
    find_order("g_idx");
    // AutoGPTQ used to save a bias of zeros for a layer that has none.
    if (layer_.packing.layout == Layout::kGptq) optional("bias");
  }

  // The first group's zeros are enough to tell. Tools differ on whether they store them less one.
  void check_symmetric(const FileTensor& zeros) const {
    const std::vector<int32_t> words = read_words(zeros, zeros.shape[1]);
    const int bits = layer_.packing.bits();
    const int middle = layer_.format.middle();
    for (int64_t channel = 0; channel < outputs_ / per_word_ * per_word_; ++channel) {
      const int zero = (words[channel / per_word_] >> (channel % per_word_ * bits)) & (2 * middle - 1);
      if (zero == middle || zero == middle - 1) continue;
      throw ModelError("{}: {} holds the zero point {}, but config.json says that the layer is symmetric",
                       zeros.path(), zeros.name, zero);
    }
  }

  void find_rows() {
    if (layer_.packing.layout == Layout::kPackedRows) {
      layer_.codes = required("weight_packed");
      layer_.codes->check("I32", {outputs_, ceil_div(inputs_, per_word_)});
      optional("weight_shape");
    } else {
      layer_.codes = required("weight");
      layer_.codes->check(layer_.format.is_integer() ? "I8" : "F8_E4M3", {outputs_, inputs_});
    }

    // Despite its name, that one is multiplied in too.
    layer_.scales = optional("weight_scale_inv");
    if (layer_.scales == nullptr) layer_.scales = required("weight_scale");
    const std::vector<int64_t> shape = shape_of_scales();
    layer_.scales->check_floats(shape);

    const FileTensor* zeros =
        layer_.format.has_zeros ? required("weight_zero_point") : optional("weight_zero_point");
    if (layer_.format.has_zeros) {
      layer_.zeros = zeros;
      if (zeros->type == "I32" && layer_.channels_per_scale == 1) {
        zeros->check("I32", {ceil_div(outputs_, per_word_), groups_});
      } else {
        zeros->check("I8", shape);
      }
    } else if (zeros != nullptr) {
      check_all_zero(*zeros);
    }
    find_order("weight_g_idx");
  }

  void find_fp4() {
    const Layout layout = layer_.packing.layout;
    const bool in_blocks = layout == Layout::kFp4Blocks;
    const bool is_nvfp4 = layer_.format.code == WeightFormat::Code::kNvFp4;
    const int64_t run = kQuantBlock / layer_.format.scales_in_group();
    layer_.codes = required(in_blocks                      ? "weight_blocks"
                            : layout == Layout::kFp4Packed ? "weight_packed"
                                                           : "weight");
    if (inputs_ % run != 0) {
      throw ModelError("{}: {} has {} inputs, and its format needs a multiple of {}", layer_.codes->path(),
                       layer_.codes->name, inputs_, run);
    }
    layer_.codes->check(
        "U8", in_blocks ? std::vector{outputs_, inputs_ / run, run / 2} : std::vector{outputs_, inputs_ / 2});
    layer_.scales = required(in_blocks ? "weight_scales" : "weight_scale");
    layer_.scales->check(is_nvfp4                           ? "F8_E4M3"
                         : layer_.scales->type == "F8_E8M0" ? "F8_E8M0"
                                                            : "U8",
                         {outputs_, inputs_ / run});
    if (!is_nvfp4) return;

    const FileTensor& whole =
        *required(layout == Layout::kFp4Packed ? "weight_global_scale" : "weight_scale_2");
    whole.check("F32", std::vector<int64_t>(whole.shape.size(), 1));
    float stored = 0;
    whole.read(0, std::as_writable_bytes(std::span(&stored, 1)));
    layer_.tensor_scale = layout == Layout::kFp4Packed ? 1 / stored : stored;
    if (!std::isfinite(layer_.tensor_scale))
      throw ModelError("{}: {} is {}, which gives no finite scale", whole.path(), whole.name, stored);
  }

  // Without groups, the file says whether there is a scale for each channel, or one for them all.
  std::vector<int64_t> shape_of_scales() {
    const std::vector<int64_t>& stored = layer_.scales->shape;
    layer_.channels_per_scale = layer_.packing.block_channels;
    if (layer_.packing.group == Packing::kWholeChannel) {
      if (stored == std::vector{outputs_}) return stored;
      if (std::ranges::all_of(stored, [](int64_t size) { return size == 1; })) {
        layer_.channels_per_scale = layer_.outputs;
        return stored;
      }
    }
    return {ceil_div(outputs_, layer_.channels_per_scale), groups_};
  }

  // Early versions of compressed-tensors saved a symmetric layer's zero points.
  static void check_all_zero(const FileTensor& zeros) {
    constexpr uint64_t kEnough = 4096;
    std::vector<std::byte> bytes(std::min(zeros.bytes, kEnough));
    zeros.read(0, bytes);
    if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; })) return;
    throw ModelError("{}: {} holds zero points, but config.json says that the layer is symmetric",
                     zeros.path(), zeros.name);
  }

  // The tensor gives each input's group. Sorting by it makes the groups runs, as the kernels need them.
  void find_order(const std::string& part) {
    const FileTensor* tensor = layer_.format.reordered ? required(part) : optional(part);
    if (tensor == nullptr) return;
    tensor->check("I32", {inputs_});
    const std::vector<int32_t> group_of = read_words(*tensor, inputs_);
    const int size = layer_.format.group;
    std::vector<int32_t> order(inputs_);
    std::vector<int> filled(groups_);
    for (int input = 0; input < inputs_; ++input) {
      const int group = group_of[input];
      if (group < 0 || group >= groups_) {
        throw ModelError("{}: {} puts input {} in group {}, and the layer has {} groups", tensor->path(),
                         tensor->name, input, group, groups_);
      }
      if (!layer_.format.reordered && group != input / size) {
        throw ModelError("{}: {} has an activation order, but config.json says that the layer has none",
                         tensor->path(), tensor->name);
      }
      const int room = std::min(size, layer_.inputs - group * size);
      if (filled[group] == room) {
        throw ModelError("{}: {} has uneven groups: group {} has more than {} inputs", tensor->path(),
                         tensor->name, group, room);
      }
      order[group * size + filled[group]++] = input;
    }
    if (layer_.format.reordered) layer_.order = std::move(order);
  }

  const Safetensors& files_;
  std::string name_;
  QuantizedLayer& layer_;
  int64_t outputs_;
  int64_t inputs_;
  int64_t groups_;
  int64_t per_word_;
};

}  // namespace

QuantizedLayer find_quantized_layer(const Safetensors& files, const StoredTensor& matrix, int inputs,
                                    const Packing& packing) {
  QuantizedLayer layer{.packing = packing,
                       .format = packing.format(inputs),
                       .outputs = static_cast<int>(matrix.shape[0] * matrix.shape[1] / inputs),
                       .inputs = inputs};
  LayerFinder(files, matrix.name, layer).find();
  return layer;
}

const FileTensor* quantized_form_of(const Safetensors& files, const StoredTensor& matrix) {
  const FileTensor* plain = files.search(matrix.name);
  if (plain == nullptr) return packed_codes_of(files, matrix.name);
  return plain->type == "I8" || plain->type == "U8" || plain->type == "F8_E4M3" ? plain : nullptr;
}

void check_unquantized(const Safetensors& files, const StoredTensor& matrix, std::string_view reason) {
  const FileTensor* codes = quantized_form_of(files, matrix);
  if (codes == nullptr) return;
  throw ModelError("{}: {} is quantized, with type {}, but {}", codes->path(), codes->name, codes->type,
                   reason);
}

bool holds_in_any_form(const Safetensors& files, const std::string& tensor) {
  return files.search(tensor) != nullptr || packed_codes_of(files, tensor) != nullptr;
}

}  // namespace tenon
