#pragma once

#include "backend/cuda/threads.cuh"

// What a quantized value stands for, in fp32. It is then rounded to 16 bits, so that a kernel gives the bits
// that it would give for the same values stored in 16 bits.
namespace tenon::gpu {

// Its last place is worth one, so an integer put there needs no conversion, which would be slower.
constexpr float kWholeNumbers = 0x1p23F;

// The code is in the low bits. Small floats are put where fp32 has its own fields, and their exponent is then
// corrected, which also suits subnormal ones.
__device__ inline float e4m3_to_float(uint32_t bits) {
  return __uint_as_float((bits & 0x80U) << 24 | (bits & 0x7fU) << 20) * 0x1p120F;
}
__device__ inline float e2m1_to_float(uint32_t bits) {
  return __uint_as_float((bits & 0x8U) << 28 | (bits & 0x7U) << 22) * 0x1p126F;
}

// One channel's, for one group.
struct Step {
  float scale = 0;
  float origin = 0;  // kWholeNumbers, plus the integer code that stands for zero

  // From the channel's place in a header of so many planes. Only NVFP4's differ between a block's two tiles.
  __device__ static Step read(Code code, const Half* header, int planes, int tile = 0) {
    if (code == Code::kNvFp4) return {e4m3_to_float(header[0] >> (8 * tile))};
    const auto plane = [&](int index) { return index < planes ? header[index * kTile] : Half{0}; };
    return {__uint_as_float(join(plane(1), header[0])),
            kWholeNumbers + (code == Code::kInt4 ? 8.0F : 128.0F) + bf16_to_float(plane(2))};
  }
};

// The code is in the low bits.
__device__ inline float decode(Code code, uint32_t bits, Step step) {
  if (code == Code::kFp8) return e4m3_to_float(bits) * step.scale;
  if (code == Code::kMxFp4 || code == Code::kNvFp4) return e2m1_to_float(bits) * step.scale;
  const uint32_t mask = code == Code::kInt4 ? 0xfU : 0xffU;
  return (__uint_as_float(__float_as_uint(kWholeNumbers) | (bits & mask)) - step.origin) * step.scale;
}

// Two 4-bit codes at a time, for a matrix that decodes_in_halves. Only the last product is rounded, so these
// are the bits of decode().
template <HalfType kType, Code kCode>
class PairStep {
 public:
  __device__ explicit PairStep(Step step) {
    const float shift = kIsFloat ? -0.0F : kWholeNumbers - step.origin - (kIsF16 ? 1024 : 128);
    const float scale = kIsFloat ? step.scale * (kIsF16 ? 0x1p14F : 0x1p126F) : step.scale;
    shift_ = pack<kType>(shift, shift);
    scale_ = pack<kType>(scale, scale);
  }

  // The codes are in the low bits of the two halves. A float goes where the type has its own fields, and the
  // scale corrects its exponent. An integer goes into a number whose last place is worth one.
  __device__ uint32_t decode(uint32_t bits) const {
    const uint32_t pair = kIsFloat ? (bits & 0x00080008U) << 12 | (bits & 0x00070007U) << (kIsF16 ? 9 : 6)
                                   : (bits & 0x000f000fU) | (kIsF16 ? 0x64006400U : 0x43004300U);
    return shift_and_scale<kType>(pair, shift_, scale_);
  }

 private:
  static constexpr bool kIsF16 = kType == HalfType::kF16;
  static constexpr bool kIsFloat = kCode == Code::kMxFp4;

  uint32_t shift_;
  uint32_t scale_;
};

constexpr int kBlockTiles = kQuantBlock / kTile;

// A warp decodes kQuantBlock inputs of a panel's codes, from `first_input` on, as left operands. The compiler
// reads each word once, since all but the lane is known to it.
template <HalfType kType, Code kCode, bool kInHalves>
__device__ void decode_tiles(const Half* codes, int first_input, const Half* header, int planes,
                             Operand* tiles) {
  constexpr Codes kCodes{kCode};
  Step steps[kLaneRows];
#pragma unroll
  for (int tile = 0; tile < kBlockTiles; ++tile) {
    if (tile == 0 || kCode == Code::kNvFp4) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) steps[r] = Step::read(kCode, header + row_of(r), planes, tile);
    }
    const auto bits_at = [&](int i) {
      const int input = first_input + tile * kTile + (lane_column() | column_of(i));
      return reinterpret_cast<const uint32_t*>(codes)[kCodes.word_of(row_of(lane_row_of(i)), input)] >>
             kCodes.shift_of(input);
    };
#pragma unroll
    for (int i = 0; i < Sums::kCount; i += 2) {
      const Step step = steps[lane_row_of(i)];
      if constexpr (kInHalves) {
        tiles[tile].words[i / 2] = PairStep<kType, kCode>(step).decode(bits_at(i));
      } else {
        tiles[tile].words[i / 2] =
            pack<kType>(decode(kCode, bits_at(i), step), decode(kCode, bits_at(i + 1), step));
      }
    }
  }
}

template <Code kItsCode, bool kIsInHalves = false>
struct Decoding {
  static constexpr Code kCode = kItsCode;
  static constexpr bool kInHalves = kIsInHalves;
};

// Calls `use` with the matrix's Decoding, so that one kernel serves every code.
template <typename Use>
__device__ void with_decoding(const Matrix& matrix, const Use& use) {
  if (matrix.decodes_in_halves && matrix.codes.code == Code::kInt4) {
    use(Decoding<Code::kInt4, true>());
  } else if (matrix.decodes_in_halves) {
    use(Decoding<Code::kMxFp4, true>());
  } else if (matrix.codes.code == Code::kInt4) {
    use(Decoding<Code::kInt4>());
  } else if (matrix.codes.code == Code::kInt8) {
    use(Decoding<Code::kInt8>());
  } else if (matrix.codes.code == Code::kMxFp4) {
    use(Decoding<Code::kMxFp4>());
  } else if (matrix.codes.code == Code::kNvFp4) {
    use(Decoding<Code::kNvFp4>());
  } else {
    use(Decoding<Code::kFp8>());
  }
}

// For a cache: to nearest, ties to even, and saturating.
__device__ inline uint8_t encode(Code code, float value) {
  if (code == Code::kInt8)
    return static_cast<uint8_t>(__float_as_uint(fminf(fmaxf(value, -127), 127) + 1.5F * kWholeNumbers));
  const float size = fminf(fabsf(value), kMostFp8);
  // A power of two whose last place is that of the code.
  const float rounder = __uint_as_float(__float_as_uint(fmaxf(size, 0x1p-6F)) & 0x7f800000U) * 0x1p20F;
  return static_cast<uint8_t>((__float_as_uint(value) >> 24 & 0x80U) |
                              __float_as_uint((size + rounder - rounder) * 0x1p-120F) >> 20);
}

__device__ inline float decoded_weight(const Matrix& matrix, int channel, int input) {
  const Codes& codes = matrix.codes;
  const Half* panel = matrix.data + matrix.panel_offset(channel / kTile);
  const Half* header = panel + matrix.header_offset(input / codes.group) + channel % kTile;
  const auto* words = reinterpret_cast<const uint32_t*>(panel + input / kDepth * codes.block_halves());
  return decode(codes.code, words[codes.word_of(channel % kTile, input % kDepth)] >> codes.shift_of(input),
                Step::read(codes.code, header, codes.planes, input / kTile % kBlockTiles));
}

}  // namespace tenon::gpu
