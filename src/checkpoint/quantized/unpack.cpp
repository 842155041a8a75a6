#include <algorithm>
#include <cstring>

#include <bit>
#include "base/in_runs.h"
#include "checkpoint/quantized/quantized_layer.h"

namespace tenon {
namespace {

using Layout = Packing::Layout;

uint32_t word_at(const std::byte* words, size_t index) {
  uint32_t word = 0;
  std::memcpy(&word, words + sizeof word * index, sizeof word);
  return word;
}

// Where a channel's code is in a word that holds several channels. AWQ has the even ones first.
int shift_of(const QuantizedLayer& layer, int channel) {
  const int place = channel % layer.codes_per_word();
  return layer.packing.bits() * (layer.packing.layout == Layout::kAwq ? place / 2 + place % 2 * 4 : place);
}

void unpack_codes(const QuantizedLayer& layer, int channel, const std::byte* stored, uint8_t* codes) {
  const size_t inputs = layer.inputs;
  if (layer.packing.layout == Layout::kAwq) {
    const int shift = shift_of(layer, channel);
    in_runs(inputs, [=](size_t i) { codes[i] = static_cast<uint8_t>((word_at(stored, i) >> shift) & 15U); });
  } else if (layer.packing.bits() == 4) {
    // There is room for the partner of an odd last code.
    in_runs((inputs + 1) / 2, [=](size_t i) {
      codes[2 * i] = static_cast<uint8_t>(stored[i] & std::byte{15});
      codes[2 * i + 1] = static_cast<uint8_t>(stored[i] >> 4);
    });
  } else {
    const bool is_signed = layer.packing.layout == Layout::kByteRows && layer.format.is_integer();
    const std::byte flip = is_signed ? std::byte{0x80} : std::byte{0};
    in_runs(inputs, [=](size_t i) { codes[i] = static_cast<uint8_t>(stored[i] ^ flip); });
  }
}

// Scales past the last input's are zero.
void unpack_fp4_scales(const QuantizedLayer& layer, const std::byte* stored, std::span<float> scales) {
  std::ranges::fill(scales, 0.0F);
  for (int i = 0; i < layer.scales->shape.back(); ++i) {
    const auto bits = std::to_integer<uint8_t>(stored[i]);
    // The least power of two, 2^-127, becomes zero: a denormal scale would slow some processors down.
    scales[i] = layer.format.code == WeightFormat::Code::kNvFp4 ? fp8_to_float(bits)
                                                                : std::bit_cast<float>(uint32_t{bits} << 23);
  }
}

void unpack_zeros(const QuantizedLayer& layer, int channel, const std::byte* stored, std::span<float> zeros) {
  const int middle = layer.format.middle();
  const bool in_words = layer.zeros->element_bytes() == sizeof(uint32_t);
  const int shift = shift_of(layer, channel);
  for (size_t group = 0; group < zeros.size(); ++group) {
    if (in_words) {
      const uint32_t zero =
          ((word_at(stored, group) >> shift) + layer.packing.zero_offset) & (2 * middle - 1);
      zeros[group] = static_cast<float>(static_cast<int>(zero) - middle);
    } else {
      zeros[group] = static_cast<float>(static_cast<int8_t>(stored[group]));
    }
  }
}

// What one of a layer's tensors holds for each channel: a column or a row, which several may share.
class Lines {
 public:
  Lines(const QuantizedLayer& layer, const FileTensor& tensor, int channels_per_line, Range channels,
        ColumnCache& cache)
      : channels_per_line_(channels_per_line), first_(channels.begin / channels_per_line) {
    if (layer.is_by_columns() || tensor.transpose_of) {
      columns_.emplace(cache, tensor.transpose_of ? *tensor.transpose_of : tensor);
      first_column_ = static_cast<int>(tensor.first_column);
      return;
    }
    row_bytes_ = tensor.bytes / ceil_div(layer.outputs, channels_per_line);
    rows_.resize(row_bytes_ * (ceil_div(channels.end, channels_per_line) - first_));
    tensor.read(static_cast<int64_t>(row_bytes_ / tensor.element_bytes()) * first_, rows_);
  }

  const std::byte* of(int channel) {
    const int line = channel / channels_per_line_;
    return columns_ ? columns_->column(first_column_ + line) : rows_.data() + row_bytes_ * (line - first_);
  }

 private:
  int channels_per_line_;
  int first_;
  std::optional<ColumnCache::Cursor> columns_;
  int first_column_ = 0;
  size_t row_bytes_ = 0;
  std::vector<std::byte> rows_;
};

}  // namespace

void unpack(const QuantizedLayer& layer, WeightSource::Channels channels, LayerCaches& caches,
            const QuantizedRows& out) {
  if (channels.count == 0) return;
  const Range span{channels.first, channels.first + (channels.count - 1) * channels.step + 1};
  const int per_word = layer.codes_per_word();
  Lines codes(layer, *layer.codes, layer.packing.layout == Layout::kAwq ? per_word : 1, span, caches.codes);
  Lines scales(layer, *layer.scales, layer.channels_per_scale, span, caches.scales);
  std::optional<Lines> zeros;
  if (layer.zeros != nullptr) {
    zeros.emplace(layer, *layer.zeros, layer.zeros->type == "I32" ? per_word : layer.channels_per_scale, span,
                  caches.zeros);
  }

  std::vector<uint8_t> unsorted(layer.order.empty() ? 0 : out.codes(0).size());

  for (int row = 0; row < channels.count; ++row) {
    const int channel = channels.first + row * channels.step;
    const std::span<uint8_t> sorted = out.codes(row);
    unpack_codes(layer, channel, codes.of(channel), unsorted.empty() ? sorted.data() : unsorted.data());
    std::ranges::transform(layer.order, sorted.begin(),
                           [from = unsorted.data()](int input) { return from[input]; });
    std::ranges::fill(sorted.subspan(layer.inputs), static_cast<uint8_t>(layer.format.middle()));

    if (layer.format.is_fp4()) {
      unpack_fp4_scales(layer, scales.of(channel), out.scales(row));
    } else {
      convert_elements(*layer.scales->float_type(), scales.of(channel), DType::kF32,
                       std::as_writable_bytes(out.scales(row)).data(), out.scales(row).size());
    }
    if (zeros) {
      unpack_zeros(layer, channel, zeros->of(channel), out.zeros(row));
    } else {
      std::ranges::fill(out.zeros(row), 0.0F);
    }
  }
}

void decode(const QuantizedLayer& layer, const QuantizedRows& rows, int row, std::span<float> out) {
  const WeightFormat& format = layer.format;
  for (int place = 0; place < layer.inputs; ++place) {
    const int group = place / (format.group / format.scales_in_group());
    out[layer.order.empty() ? place : layer.order[place]] =
        rows.scales(row)[group] * layer.tensor_scale *
        format.value_of(rows.codes(row)[place], rows.zeros(row)[group]);
  }
}

}  // namespace tenon
