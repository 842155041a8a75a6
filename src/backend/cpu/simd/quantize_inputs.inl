// Rows into blocks of codes: reference::quantize_inputs, a vector at a time.

HWY_INLINE float scale_of_block(const float* x) {
  auto widest = hn::Zero(kFloats);
#pragma GCC unroll 8
  for (int i = 0; i < kQuantBlock; i += kWidth) {
    const Vector size = hn::Abs(load(x + i));
    widest = hn::Max(hn::Add(size, hn::Shuffle2301(size)), widest);
  }
  constexpr hn::FixedTag<float, kQuad> kQuads;
  auto squares = hn::Zero(kQuads);
#pragma GCC unroll 8
  for (int i = 0; i < kQuantBlock; i += kQuad) {
    const auto quad = hn::LoadU(kQuads, x + i);
    squares = hn::MulAdd(quad, quad, squares);
  }
  std::array<float, kQuad> lanes;
  hn::StoreU(squares, kQuads, lanes.data());
  return numeric::input_scale(hn::GetLane(hn::MaxOfLanes(kFloats, widest)), lanes);
}

// The block has its scale already.
HWY_INLINE void round_block(const float* x, int middle, numeric::InputBlock& block) {
  const float scale = block.scale;
  if (!(scale > 0)) {
    block = {.scale = scale, .minus_sum = 0 * scale};
    return;
  }
  constexpr hn::Rebind<int8_t, Floats> kBytes;
  const Vector inverse = splat(1 / scale);
  const Vector rounder = splat(numeric::kCodeRounder);
  IntVector sums = hn::Zero(kInts);
#pragma GCC unroll 8
  for (int i = 0; i < kQuantBlock; i += kWidth) {
    const Vector rounded = hn::MulAdd(load(x + i), inverse, rounder);
    const IntVector codes = hn::Sub(hn::BitCast(kInts, rounded), hn::BitCast(kInts, rounder));
    hn::StoreU(hn::DemoteTo(kBytes, codes), kBytes, block.codes.data() + i);
    sums = hn::Add(sums, codes);
  }
  // Both halves' sums fit in one word, the odd one's on top.
  const auto is_odd = hn::TestBit(hn::Iota(kInts, 0), hn::Set(kInts, 2));
  const int both = hn::GetLane(hn::SumOfLanes(kInts, hn::IfThenElse(is_odd, hn::ShiftLeft<16>(sums), sums)));
  const int even = static_cast<int16_t>(both);
  const int odd = (both - even) >> 16;
  block.minus_sum = static_cast<float>(-(even + odd)) * scale;
  block.start = -middle * (even + odd);
  block.half_starts = {static_cast<uint16_t>(-middle * even), static_cast<uint16_t>(-middle * odd)};
}

// What makes the doubled values of 4-bit floats unsigned.
constexpr int kFp4Middle = 12;

void adapt_to_fp4(WeightFormat::Code code, numeric::InputBlock& block) {
  block.scale *= 0.5F;
  if (code != WeightFormat::Code::kNvFp4) return;
  const int32_t first =
      -kFp4Middle * std::accumulate(block.codes.begin(), block.codes.begin() + kQuantBlock / 2, 0);
  const int32_t second = std::exchange(block.start, first) - first;
  std::memcpy(&block.half_starts, &second, sizeof second);
}

// In two passes, since each is a long chain, and the processor overlaps only blocks that are short.
HWY_INLINE void quantize_blocks(const float* x, int count, int middle, numeric::InputBlock* blocks) {
  for (int i = 0; i < count; ++i) blocks[i].scale = scale_of_block(x + i * kQuantBlock);
  for (int i = 0; i < count; ++i) round_block(x + i * kQuantBlock, middle, blocks[i]);
}

void quantize_inputs(const LinearOperands& operands, Range rows) {
  const WeightFormat& format = operands.weight.format;
  const int middle = format.is_fp4()                                            ? kFp4Middle
                     : kSignedBytes && format.code == WeightFormat::Code::kInt8 ? 0
                                                                                : format.middle();
  const int width = operands.in.width;
  for (int row = rows.begin; row < rows.end; ++row) {
    const float* x = operands.in.row(row);
    numeric::InputBlock* blocks = operands.blocks_of(row);
    const int in_place = operands.order == nullptr ? width / kQuantBlock : 0;
    quantize_blocks(x, in_place, middle, blocks);
    for (int first = in_place * kQuantBlock; first < width; first += kQuantBlock) {
      std::array<float, kQuantBlock> picked{};
      for (int k = first; k < std::min(width, first + kQuantBlock); ++k) {
        picked[k - first] = x[operands.order != nullptr ? static_cast<int>(operands.order[k]) : k];
      }
      quantize_blocks(picked.data(), 1, middle, blocks + first / kQuantBlock);
    }
    for (int i = 0; format.is_fp4() && i * kQuantBlock < width; ++i) adapt_to_fp4(format.code, blocks[i]);
  }
}
