#pragma once

#include "backend/cuda/dequantize.cuh"
#include "backend/numeric.h"

// What CacheWrite does with one head of one row, whether in its own kernel or in attention's. Each takes a
// warp.
namespace tenon::gpu {

// A warp normalises one head and rotates its first `pairs`. It gives each element to `use`, which may write
// it to `in`.
template <typename Use>
__device__ void prepare_head(const CacheWrite& op, int row, const Half* in, const float* gain, int pairs,
                             const Use& use) {
  const int size = op.cache.head_size;
  float scale = 1;
  if (gain != nullptr) {
    float squares = 0;
    for (int i = lane(); i < size; i += kWarp)
      squares = fmaf(to_float(op.type, in[i]), to_float(op.type, in[i]), squares);
    scale = numeric::inverse_deviation(across_warp(squares, Plus()), size, op.epsilon);
  }
  const auto normalised = [&](int i) {
    const float x = to_float(op.type, in[i]);
    return gain != nullptr ? x * scale * gain[i] : x;
  };
  for (int i = lane(); i < pairs; i += kWarp) {
    const float first = normalised(i);
    const float second = normalised(pairs + i);
    const float cosine = op.angles.row(row)[i];
    const float sine = op.angles.row(row)[pairs + i];
    use(i, fmaf(-second, sine, first * cosine));
    use(pairs + i, fmaf(first, sine, second * cosine));
  }
  for (int i = 2 * pairs + lane(); i < size; i += kWarp) use(i, normalised(i));
}

__device__ inline Half made_finite(HalfType type, Half bits) {
  const int infinity = type == HalfType::kF16 ? 0x7c00 : 0x7f80;
  return (bits & infinity) == infinity ? static_cast<Half>((bits & 0x8000) | (infinity - 1)) : bits;
}

__device__ inline uint32_t any_not_finite(HalfType type, const Half* values, int count) {
  uint32_t found = 0;
  for (int i = lane(); i < count; i += kWarp) found |= values[i] ^ made_finite(type, values[i]);
  return across_warp(found, Larger());
}

// As numeric::scale_for_cache has it. `for_each` visits the lane's elements of the head. Returns the scale.
template <typename ForEach>
__device__ float write_codes(const Cache& cache, const ForEach& for_each, uint8_t* out) {
  uint32_t largest = 0;
  for_each([&](int, float x) { largest = max(largest, __float_as_uint(fabsf(x))); });
  largest = across_warp(largest, Larger());
  const float scale = __uint_as_float(largest) / (cache.code == Code::kFp8 ? kMostFp8 : 127);
  const float inverse = scale > 0 ? 1 / scale : 0;
  for_each([&](int i, float x) { out[i] = encode(cache.code, x * inverse); });
  for (int i = cache.head_size + lane(); i < cache.padded_size; i += kWarp) out[i] = 0;
  return scale;
}

template <typename Use>
__device__ void prepare_query(const CacheWrite& op, int row, int head, const Use& use) {
  prepare_head(op, row, op.qkv.row(row) + head * op.cache.head_size, op.query_gain, op.pairs,
               [&](int i, float x) { use(i, to_half(op.type, x * op.query_scale)); });
}

__device__ inline void cache_head(const CacheWrite& op, int row, int kv_head, bool is_value) {
  const Cache& cache = op.cache;
  const CachePlace place = op.places != nullptr ? op.places[row] : CachePlace{op.page, row};
  if (place.block < 0) return;
  const Half* key = op.qkv.row(row) + (op.query_heads + kv_head) * cache.head_size;
  const Half* value = op.values_are_keys ? key : key + op.kv_heads * cache.head_size;
  const int tile = cache.tile_of(place.block, kv_head, place.position);
  const uint32_t spoils = is_value ? 0 : any_not_finite(op.type, value, cache.head_size);
  const auto cached = [&](float x) {
    if (!is_value) return spoils != 0 ? NAN : x;
    const Half bits = to_half(op.type, x);
    return made_finite(op.type, bits) == bits ? x : to_float(op.type, made_finite(op.type, bits));
  };
  const auto for_each = [&](const auto& use) {
    prepare_head(op, row, is_value ? value : key, is_value ? op.value_gain : op.key_gain,
                 is_value ? 0 : op.pairs, [&](int i, float x) { use(i, cached(x)); });
  };
  Half* out = cache.line(tile, place.position, is_value);
  if (cache.code != Code::kPlain) {
    const float scale = write_codes(cache, for_each, reinterpret_cast<uint8_t*>(out));
    if (lane() == 0) *cache.scale(tile, place.position, is_value) = scale;
    return;
  }
  for_each([&](int i, float x) { out[i] = to_half(op.type, x); });
  for (int i = cache.head_size + lane(); i < cache.padded_size; i += kWarp) out[i] = 0;
}

}  // namespace tenon::gpu
