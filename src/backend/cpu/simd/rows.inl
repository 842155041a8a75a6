// Activations, norms and softmax: backend/reference/rows.cpp, a vector at a time.

// These keep a NaN in `x`, as x86's own minimum and maximum do, and Arm's do not.
template <typename V>
HWY_INLINE V at_most(V x, V limit) {
  return HWY_ARCH_X86 ? hn::Min(limit, x) : hn::IfThenElse(hn::Lt(limit, x), limit, x);
}
template <typename V>
HWY_INLINE V at_least(V x, V limit) {
  return HWY_ARCH_X86 ? hn::Max(limit, x) : hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

HWY_INLINE Vector exp(Vector x) {
  const auto rounded = hn::MulAdd(x, splat(numeric::kLog2E), splat(numeric::kExpRounder));
  const auto n = hn::Sub(rounded, splat(numeric::kExpRounder));
  const auto r = hn::MulAdd(n, splat(-numeric::kLn2Low), hn::MulAdd(n, splat(-numeric::kLn2High), x));
  auto series = splat(numeric::kExpSeries[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < numeric::kExpSeries.size(); ++i) {
    series = hn::MulAdd(series, r, splat(numeric::kExpSeries[i]));
  }
  const auto power =
      hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(numeric::kExpLowest)), hn::Mul(series, power));
}

HWY_INLINE Vector times_sigmoid(Vector x, Vector of) {
  return hn::Div(x, hn::Add(splat(1.0F), exp(at_most(hn::Neg(of), splat(numeric::kExpHighest)))));
}

HWY_INLINE Vector gelu(Vector x) {
  const auto one = splat(1.0F);
  const auto t = hn::Div(one, hn::MulAdd(hn::Abs(x), splat(numeric::kGeluTailScale), one));
  auto series = hn::Zero(kFloats);
  for (const float coefficient : numeric::kGeluTailSeries) series = hn::MulAdd(series, t, splat(coefficient));
  const auto tail = hn::Mul(hn::Mul(series, t), exp(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(one, tail)));
}

HWY_INLINE Vector soft_cap(Vector x, float cap) {
  const auto one = splat(1.0F);
  const auto growth = exp(at_most(hn::Mul(x, splat(2 / cap)), splat(numeric::kExpHighest)));
  return hn::Mul(splat(cap), hn::Div(hn::Sub(growth, one), hn::Add(growth, one)));
}

HWY_INLINE Vector activate(Activation activation, Vector x) {
  switch (activation) {
    case Activation::kSilu:
      return times_sigmoid(x, x);
    case Activation::kSigmoid:
      return times_sigmoid(splat(1.0F), x);
    case Activation::kTanh:
      return soft_cap(x, 1);
    case Activation::kGeluTanh: {
      const auto slope = hn::MulAdd(hn::Mul(x, x), splat(numeric::kGeluCubic), splat(numeric::kGeluLinear));
      return times_sigmoid(x, hn::Mul(x, slope));
    }
    case Activation::kQuickGelu:
    case Activation::kGegelu:
      return times_sigmoid(x, hn::Mul(x, splat(numeric::kQuickGeluSlope)));
    case Activation::kGelu:
      return gelu(x);
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
    case Activation::kIdentity:
      break;
  }
  return x;
}

// For each of kRows rows, the sum of x - mean, or of its squares. Their chains overlap.
template <bool kSquares, size_t kRows>
HWY_INLINE std::array<float, kRows> sums_around(const float* first_row, size_t stride, int width,
                                                const std::array<float, kRows>& means) {
  PanelRow sums[kRows];
  for (PanelRow& sum : sums) sum = zero_row();
  for (int first = 0; first < width; first += kPanel) {
#pragma GCC unroll 16
    for (size_t index = 0; index < kRows * kPanelVectors; ++index) {
      const size_t row = index / kPanelVectors;
      const int i = first + static_cast<int>(index % kPanelVectors) * kWidth;
      const Vector x = keep_first(width - i, hn::Sub(load(first_row + stride * row + i), splat(means[row])),
                                  hn::Zero(kFloats));
      Vector& sum = sums[row].parts[index % kPanelVectors];
      sum = kSquares ? hn::MulAdd(x, x, sum) : hn::Add(x, sum);
    }
  }
  std::array<float, kRows> totals;
#pragma GCC unroll 4
  for (size_t row = 0; row < kRows; ++row) totals[row] = fold(sums[row]);
  return totals;
}

template <size_t kRows>
void normalize_rows(RowsView in, const float* gain, const float* bias, float epsilon, RowsView out) {
  std::array<float, kRows> means{};
  if (bias != nullptr) means = sums_around<false>(in.data, in.stride, in.width, means);
  for (float& mean : means) mean /= static_cast<float>(in.width);
  const std::array squares = sums_around<true>(in.data, in.stride, in.width, means);
  for (int row = 0; row < static_cast<int>(kRows); ++row) {
    const Vector mean = splat(means[row]);
    const Vector scale = splat(numeric::inverse_deviation(squares[row], in.width, epsilon));
    for (int i = 0; i < in.width; i += kWidth) {
      const Vector unit = hn::Mul(hn::Sub(load(in.row(row) + i), mean), scale);
      store(
          bias != nullptr ? hn::MulAdd(unit, load(gain + i), load(bias + i)) : hn::Mul(unit, load(gain + i)),
          out.row(row) + i);
    }
  }
}

void normalize(const float* in, int width, const float* gain, const float* bias, float epsilon, float* out) {
  normalize_rows<1>({const_cast<float*>(in), 0, 1, width}, gain, bias, epsilon, {out, 0, 1, width});
}

void norm(const NormOperands& operands, Range rows) {
  constexpr int kTogether = 4 / kPanelVectors;
  const auto& [in, gain, bias, epsilon, out, run, residual, scale] = operands;
  for (Range some{rows.begin, rows.begin}; some.end < rows.end;) {
    some = Range{0, rows.end - some.end >= kTogether ? kTogether : 1} + some.end;
    for (int first = 0; first < in.width; first += run) {
      (some.size() == 1
           ? normalize_rows<1>
           : normalize_rows<kTogether>)({in.row(some.begin) + first, in.stride, some.size(), run}, gain, bias,
                                        epsilon, out.slice(some).from_column(first));
    }
    if (residual.data == nullptr && scale == 1) continue;
    for (int row = some.begin; row < some.end; ++row) {
      float* y = out.row(row);
      for (int i = 0; i < in.width; i += kWidth) {
        const Vector sum =
            residual.data != nullptr ? hn::Add(load(y + i), load(residual.row(row) + i)) : load(y + i);
        store(hn::Mul(sum, splat(scale)), y + i);
      }
    }
  }
}

void elementwise(const ElementwiseOperands& operands, Range rows) {
  const auto& [in, low, high, activation, factor, out] = operands;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int i = 0; i < out.width; i += kWidth) {
      const Vector x = in.width == 1 ? splat(*in.row(row)) : load(in.row(row) + i);
      const Vector y = activate(activation, at_most(at_least(x, splat(low)), splat(high)));
      store(factor.data != nullptr ? hn::Mul(y, load(factor.row(row) + i)) : y, out.row(row) + i);
    }
  }
}

void mix_experts(const MixOperands& operands, Range rows) {
  const auto& [in, routes, residual, out] = operands;
  for (int token = rows.begin; token < rows.end; ++token) {
    std::array<const float*, kMaxExpertsPerToken> outputs;
    for (int k = 0; k < routes.top_k; ++k) outputs[k] = in.row(routes.places_of(token)[k]);
    const float* shares = routes.shares.row(token);
    for (int i = 0; i < out.width; i += kWidth) {
      Vector sum = hn::Zero(kFloats);
      for (int k = 0; k < routes.top_k; ++k) sum = hn::MulAdd(splat(shares[k]), load(outputs[k] + i), sum);
      store(residual.data != nullptr ? hn::Add(sum, load(residual.row(token) + i)) : sum, out.row(token) + i);
    }
  }
}

void scale_logits(std::span<float> row, float scale, float cap) {
  for (size_t i = 0; i < row.size(); i += kWidth) {
    const Vector scaled = hn::Mul(load(&row[i]), splat(scale));
    store(cap != 0 ? soft_cap(scaled, cap) : scaled, &row[i]);
  }
}

HWY_INLINE float max_of(std::span<const float> row) {
  const auto width = static_cast<int>(row.size());
  const Vector lowest = splat(kMinusInfinity);
  Vector even = lowest;
  Vector odd = lowest;
  int i = 0;
  for (; i + 2 * kWidth <= width; i += 2 * kWidth) {
    even = hn::Max(load(row.data() + i), even);
    odd = hn::Max(load(row.data() + i + kWidth), odd);
  }
  for (; i < width; i += kWidth) even = hn::Max(keep_first(width - i, load(row.data() + i), lowest), even);
  return hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(even, odd)));
}

int argmax(std::span<const float> row) {
  const auto width = static_cast<int>(row.size());
  const Vector max = splat(max_of(row));
  for (int i = 0; i < width; i += kWidth) {
    const auto lane = static_cast<int>(hn::FindFirstTrue(kFloats, hn::Eq(load(row.data() + i), max)));
    if (lane >= 0 && i + lane < width) return i + lane;
  }
  return 0;  // nothing but NaN
}

HWY_INLINE float exponentiate(std::span<const float> row, float shift, float scale, float* out) {
  const auto width = static_cast<int>(row.size());
  PanelRow sums = zero_row();
  for (int first = 0; first < width; first += kPanel) {
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) {
      const int i = first + part * kWidth;
      const Vector x = hn::Mul(hn::Sub(load(row.data() + i), splat(shift)), splat(scale));
      const Vector weight = keep_first(width - i, exp(x), hn::Zero(kFloats));
      store(weight, out + i);
      sums.parts[part] = hn::Add(sums.parts[part], weight);
    }
  }
  return fold(sums);
}
