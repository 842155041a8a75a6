// What every product does with one panel's sums for a tile's rows. Each activation has a function of its own,
// and reads its operands before it stores: with narrow inputs, an epilogue is a tenth of a product's time.

// The channels' scales, what the rows' adapters add, and the biases.
struct PanelTerms {
  const float* scales;
  const float* bias;
  const float* deltas;
  size_t delta_stride;

  HWY_INLINE PanelTerms(const LinearOperands& operands, int panel)
      : scales(from_panel(operands.channel_scales, panel)),
        bias(from_panel(operands.bias, panel)),
        deltas(from_panel(operands.adapters.deltas.data, panel)),
        delta_stride(operands.adapters.deltas.stride) {}

  HWY_INLINE static const float* from_panel(const float* all, int panel) {
    return all != nullptr ? all + panel * kPanel : nullptr;
  }

  HWY_INLINE Vector applied_to(const float* sums, int row, int channel) const {
    Vector y = load(sums + channel);
    if (scales != nullptr) y = hn::Mul(y, load(scales + channel));
    if (deltas != nullptr) {
      const float* own = deltas + delta_stride * row + channel;
      // The thread's next task has the next panel, which another core may have written.
      __builtin_prefetch(own + kPanel);
      y = hn::Add(y, load(own));
    }
    return bias != nullptr ? hn::Add(y, load(bias + channel)) : y;
  }
};

template <Activation kActivation>
HWY_INLINE Vector apply_gate(Vector limit, Vector gate, Vector up) {
  if constexpr (kActivation == Activation::kGegelu) {
    gate = at_most(gate, limit);
    up = hn::Add(at_most(at_least(up, hn::Neg(limit)), limit), splat(1));
  }
  return hn::Mul(activate(kActivation, gate), up);
}

template <Activation kActivation>
void finish_gated(const LinearOperands& operands, const float* sums, size_t stride, Range rows, int panel) {
  const PanelTerms terms(operands, panel);
  const Vector limit = splat(operands.limit);
  const RowsView out = operands.out.slice(rows).from_column(panel * kGateGroup);
#if HWY_TARGET == HWY_AVX3
  // The gates of two rows fill a vector.
  constexpr hn::Half<Floats> kHalf;
  for (int row = 0; row < out.rows; row += 2) {
    const int next = std::min(row + 1, out.rows - 1);
    const Vector first = terms.applied_to(sums + stride * row, rows.begin + row, 0);
    const Vector second = terms.applied_to(sums + stride * next, rows.begin + next, 0);
    const Vector both = apply_gate<kActivation>(limit, hn::ConcatLowerLower(kFloats, second, first),
                                                hn::ConcatUpperUpper(kFloats, second, first));
    hn::StoreU(hn::LowerHalf(kHalf, both), kHalf, out.row(row));
    hn::StoreU(hn::UpperHalf(kHalf, both), kHalf, out.row(next));
  }
#else
  for (int row = 0; row < out.rows; ++row, sums += stride) {
    for (int i = 0; i < kGateGroup; i += kWidth)
      store(apply_gate<kActivation>(limit, terms.applied_to(sums, rows.begin + row, i),
                                    terms.applied_to(sums, rows.begin + row, kGateGroup + i)),
            out.row(row) + i);
  }
#endif
}

template <Activation kActivation>
void finish_plain(const LinearOperands& operands, const float* sums, size_t stride, Range rows, int panel) {
  const PanelTerms terms(operands, panel);
  const Vector scale = splat(operands.scale);
  const RowsView residual = operands.residual.from_column(panel * kPanel);
  const RowsView out = operands.out.from_column(panel * kPanel);
  for (int row = rows.begin; row < rows.end; ++row, sums += stride) {
    for (int i = 0; i < kPanel; i += kWidth) {
      const Vector y = hn::Mul(activate(kActivation, terms.applied_to(sums, row, i)), scale);
      store(residual.data != nullptr ? hn::Add(y, load(residual.row(row) + i)) : y, out.row(row) + i);
    }
  }
}

// By activation, plain and then gated.
constexpr auto kEpilogues = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{std::array{finish_plain<static_cast<Activation>(kIndex)>,
                               finish_gated<static_cast<Activation>(kIndex)>}...};
}(std::make_index_sequence<static_cast<size_t>(Activation::kGegelu) + 1>());

HWY_INLINE void finish(const LinearOperands& operands, const float* sums, size_t stride, Range rows,
                       int panel) {
  kEpilogues[static_cast<size_t>(operands.activation)][operands.gated ? 1 : 0](operands, sums, stride, rows,
                                                                               panel);
}

// A tile's rows lie far apart, and no hardware prefetcher follows them.
HWY_INLINE void prefetch_outputs(const LinearOperands& operands, Range rows, int panel) {
  const int column = panel * (operands.gated ? kGateGroup : kPanel);
  for (int row = rows.begin; row < rows.end; ++row) {
    prefetch_to_write(operands.out.row(row) + column);
    if (operands.residual.data != nullptr) __builtin_prefetch(operands.residual.row(row) + column);
  }
}
