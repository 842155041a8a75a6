#pragma once

#include "card.h"
#include "checkpoint/weight_source.h"

// Quantized operands. What they stand for comes from the host's own code.
namespace tenon::gpu::test {

// The weights, in fp32 and in their usual order, of a model that quantizes those of `source` as it loads
// them.
class DecodedWeights final : public WeightSource {
 public:
  using FormatOf = std::function<WeightFormat(const StoredTensor&, int inputs)>;

  DecodedWeights(const WeightSource& source, FormatOf format_of)
      : source_(source), format_of_(std::move(format_of)) {}

  DType type_of(const StoredTensor& /*tensor*/) const override { return DType::kF32; }
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override;

 private:
  const WeightSource& source_;
  FormatOf format_of_;
};

// Quantizes a sheet's rows, and leaves in it the values of the codes, rounded to its type.
Matrix put_codes(Card& card, Sheet& channels, const WeightFormat& format);

// A key or a value in an 8-bit cache.
struct QuantizedHead {
  std::vector<std::byte> codes;
  float scale = 0;

  static QuantizedHead of(const std::vector<double>& values, DType type);
  float at(int index, DType type) const { return load_element(type, codes.data(), index) * scale; }
};

// One layer's 8-bit cache, which begins as poison.
class QuantizedCache {
 public:
  QuantizedCache(Card& card, DType type, int blocks, int heads, int head_size, int block_size);

  // Both include the padding, as zeros.
  void set(CachePlace place, int head, bool of_value, const QuantizedHead& coded);
  QuantizedHead get(CachePlace place, int head, bool of_value) const;

  Cache on_device();
  void fetch() { card_.get(host_, shape_.data); }
  const std::vector<Half>& bits() const { return host_; }

 private:
  // Of the codes and of the scale, in bytes.
  std::pair<size_t, size_t> offsets(CachePlace place, int head, bool of_value) const;

  Card& card_;
  Cache shape_;
  std::vector<Half> host_;
};

}  // namespace tenon::gpu::test
