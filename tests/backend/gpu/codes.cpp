#include "codes.h"

#include <cstring>
#include <numeric>

#include "backend/gpu/packing.h"
#include "backend/layout.h"
#include "backend/quantized.h"
#include "backend/reference/quantized.h"
#include "checkpoint/quantize.h"

namespace tenon::gpu::test {

namespace {

// Quantizes one channel into the first of `rows`, and leaves the values of its codes.
void round_to_codes(std::span<float> values, const QuantizedRows& rows) {
  std::vector<std::byte> on_host(rows.format.channel_bytes(rows.inputs));
  const MatrixView reference{on_host.data(), DType::kF32, 1, rows.inputs, rows.format};
  quantize_channel(values, rows);
  reference::pack_codes(reference, {0, 1}, rows);
  reference::unpack_codes(reference, 0, values.data());
}

}  // namespace

void DecodedWeights::read(const StoredTensor& tensor, Runs runs, std::byte* out) const {
  const int64_t count = runs.length * runs.count;
  std::vector<std::byte> stored(size_of(source_.type_of(tensor)) * count);
  source_.read(tensor, runs, stored.data());
  convert_elements(source_.type_of(tensor), stored.data(), DType::kF32, out, count);
  if (tensor.shape.size() < 2) return;
  const auto inputs = static_cast<int>(tensor.shape.back());
  const WeightFormat format = format_of_(tensor, inputs);
  if (!format.is_quantized()) return;

  std::vector<float> order(inputs);
  std::iota(order.begin(), order.end(), 0.0F);
  if (format.reordered) {
    source_.read({tensor.name + std::string(kOrderSuffix), {inputs}}, {0, inputs},
                 reinterpret_cast<std::byte*>(order.data()));
  }
  std::vector<float> staged(QuantizedRows{format, inputs}.row_bytes() / sizeof(float));
  for (int64_t first = 0; first < count; first += inputs) {
    float* channel = reinterpret_cast<float*>(out) + first;
    std::vector<float> values(channel, channel + inputs);
    round_to_codes(values, {format, inputs, reinterpret_cast<std::byte*>(staged.data())});
    float scale = 1;
    if (format.code == Code::kNvFp4) {
      const StoredTensor scales{tensor.name + std::string(kChannelScalesSuffix), {tensor.shape.front()}};
      std::array<std::byte, sizeof(float)> bytes{};
      const int64_t index = runs.first + first / runs.length * runs.stride + first % runs.length;
      source_.read(scales, {index / inputs, 1}, bytes.data());
      scale = load_element(source_.type_of(scales), bytes.data(), 0);
    }
    for (int place = 0; place < inputs; ++place)
      channel[static_cast<int>(order[place])] = values[place] * scale;
  }
}

Matrix put_codes(Card& card, Sheet& channels, const WeightFormat& format) {
  const int inputs = channels.width();
  Matrix matrix{nullptr, round_up(channels.rows(), kTile), inputs, Codes::of(format)};
  std::vector<float> staged(QuantizedRows{format, inputs}.row_bytes() * matrix.channels / sizeof(float));
  const QuantizedRows rows{format, inputs, reinterpret_cast<std::byte*>(staged.data())};
  rows.clear(matrix.channels);
  for (int channel = 0; channel < channels.rows(); ++channel) {
    const std::vector<double> given = channels.values(channel, {0, inputs});
    std::vector<float> values(given.begin(), given.end());
    round_to_codes(values, rows.from(channel));
    for (int input = 0; input < inputs; ++input) channels.set(channel, input, values[input]);
  }
  std::vector<Half> packed(matrix.panel_offset(matrix.channels / kTile), kPoison);
  pack_codes(rows, matrix, reinterpret_cast<std::byte*>(packed.data()));
  matrix.data = card.put(packed);
  matrix.decodes_in_halves = decodes_in_halves(rows, matrix.channels, card.type());
  return matrix;
}

QuantizedHead QuantizedHead::of(const std::vector<double>& values, DType type) {
  std::vector<float> head(values.begin(), values.end());
  QuantizedHead coded{std::vector<std::byte>(round_up(head.size(), size_t{kTile})),
                      numeric::scale_for_cache(type, head)};
  for (size_t i = 0; i < head.size(); ++i) store_element(type, coded.codes.data(), i, head[i]);
  return coded;
}

QuantizedCache::QuantizedCache(Card& card, DType type, int blocks, int heads, int head_size, int block_size)
    : card_(card),
      shape_{nullptr,    heads,
             head_size,  round_up(head_size, kTile),
             block_size, type == DType::kFp8 ? Code::kFp8 : Code::kInt8},
      host_(offsets({blocks, 0}, 0, false).first / sizeof(Half), kPoison) {}

std::pair<size_t, size_t> QuantizedCache::offsets(CachePlace place, int head, bool of_value) const {
  const PageGeometry page{
      {CacheKind::kSelf, shape_.heads, shape_.padded_size}, DType::kInt8, shape_.block_size};
  const size_t tile =
      page.bytes() * place.block + page.head_bytes() * head + page.tile_bytes() * (place.position / kTile);
  const size_t line = place.position % kTile + (of_value ? kTile : 0);
  return {tile + line * shape_.padded_size, tile + page.scales_offset() + line * sizeof(float)};
}

void QuantizedCache::set(CachePlace place, int head, bool of_value, const QuantizedHead& coded) {
  const auto [codes, scale] = offsets(place, head, of_value);
  std::memcpy(&host_[codes / sizeof(Half)], coded.codes.data(), coded.codes.size());
  std::memcpy(&host_[scale / sizeof(Half)], &coded.scale, sizeof(float));
}

QuantizedHead QuantizedCache::get(CachePlace place, int head, bool of_value) const {
  const auto [codes, scale] = offsets(place, head, of_value);
  QuantizedHead coded{std::vector<std::byte>(shape_.padded_size)};
  std::memcpy(coded.codes.data(), &host_[codes / sizeof(Half)], coded.codes.size());
  std::memcpy(&coded.scale, &host_[scale / sizeof(Half)], sizeof(float));
  return coded;
}

Cache QuantizedCache::on_device() {
  shape_.data = card_.put(host_);
  return shape_;
}

}  // namespace tenon::gpu::test
