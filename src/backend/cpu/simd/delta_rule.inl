// The recurrent layer: backend/reference/delta_rule.cpp, with lanes across the columns of a head's matrix.

static_assert(StateGeometry::kColumns == kPanel);

// Rows are taken this many at a time, so that a few strips stay in the first-level cache while all of those
// rows pass over them. A state's logged rows must fit.
constexpr int kDeltaRows = StateUse::kMostLogged;
// Enough columns at once to hide the latency of a chain of sums.
constexpr int kDeltaStrips = kPanelVectors == 1 ? 4 : 1;

using HeadLine = std::array<float, StateShape::kMostSize>;

struct DeltaRows {
  int count = 0;
  HWY_ALIGN std::array<HeadLine, kDeltaRows> queries;
  HWY_ALIGN std::array<HeadLine, kDeltaRows> keys;
  HWY_ALIGN std::array<HeadLine, kDeltaRows> values;  // and then the results
  std::array<float, kDeltaRows> decays;
  std::array<float, kDeltaRows> strengths;
};

// Heads are not padded, so this reads no further than `count` floats, and has zeros after them.
HWY_INLINE Vector load_first(int count, const float* from) {
  if (HWY_LIKELY(count >= kWidth)) return load(from);
  std::array<float, kWidth> some{};
  std::copy_n(from, std::max(0, count), some.begin());
  return load(some.data());
}

void convolve(const DeltaRuleOperands& operands, const StateRows& rows, int head, Range some,
              HeadLine* lines) {
  const StateShape& shape = operands.state.geometry.shape;
  const int size = shape.size_of_head(head);
  const int width = shape.convolved_width();
  const float* weights = operands.convolution + shape.column_of_head(head);
  std::array<const float*, kDeltaRows + StateShape::kMostTaps> inputs;
  for (int i = 0; i < some.size() + shape.taps - 1; ++i)
    inputs[i] = rows.input(head, some.begin + i + 1 - shape.taps);

  for (int row = 0; row < some.size(); ++row) {
    for (int i = 0; i < round_up(size, kPanel); i += kWidth) {
      Vector sum = hn::Zero(kFloats);
      for (int tap = 0; tap < shape.taps; ++tap)
        sum = hn::MulAdd(load_first(size - i, weights + tap * width + i),
                         load_first(size - i, inputs[row + tap] + i), sum);
      store(times_sigmoid(sum, sum), &lines[row][i]);
    }
  }
  for (int row = 0; row < some.size() && head < 2 * shape.key_heads; ++row) {
    float* line = lines[row].data();
    const float squares = sums_around<true, 1>(line, 0, size, {}).front();
    const Vector scale = splat(numeric::unit_scale(squares, head < shape.key_heads, size));
    for (int i = 0; i < size; i += kWidth) store(hn::Mul(load(line + i), scale), line + i);
  }
}

// Some neighbouring strips of a matrix, on their way through the rows.
template <int kStrips>
struct DeltaColumns {
  static constexpr int kVectors = kStrips * kPanelVectors;

  HWY_INLINE DeltaColumns() {}

  std::array<const float*, kStrips> from;
  std::array<float*, kStrips> to;
  std::array<const float*, kStrips> upcoming;  // those that this thread is likely to take next
  Vector predictions[kVectors];                // for the next row's key, before the decay

  static constexpr int offset_of(int vector, int dimension) {
    return dimension * kPanel + vector % kPanelVectors * kWidth;
  }

  HWY_INLINE void predict(const HeadLine& key, int size) {
    for (Vector& sum : predictions) sum = hn::Zero(kFloats);
    for (int i = 0; i < size; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        predictions[v] =
            hn::MulAdd(splat(key[i]), load(from[v / kPanelVectors] + offset_of(v, i)), predictions[v]);
    }
  }

  // One pass over the strips updates them, reads them with the query, and predicts for the next key.
  template <bool kIsLast>
  HWY_INLINE void take_row(DeltaRows& rows, int row, int size, int column) {
    const Vector decay = splat(rows.decays[row]);
    float* values = &rows.values[row][column];
    Vector errors[kVectors];
    Vector results[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      errors[v] = hn::Mul(hn::Sub(load(values + v * kWidth), hn::Mul(decay, predictions[v])),
                          splat(rows.strengths[row]));
      results[v] = predictions[v] = hn::Zero(kFloats);
    }
    for (int i = 0; i < size; ++i) {
      const Vector key = splat(rows.keys[row][i]);
      const Vector query = splat(rows.queries[row][i]);
      const Vector next_key = kIsLast ? key : splat(rows.keys[row + 1][i]);
      Vector states[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        states[v] =
            hn::MulAdd(key, errors[v], hn::Mul(decay, load(from[v / kPanelVectors] + offset_of(v, i))));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(states[v], to[v / kPanelVectors] + offset_of(v, i));
        results[v] = hn::MulAdd(query, states[v], results[v]);
        if constexpr (!kIsLast) predictions[v] = hn::MulAdd(next_key, states[v], predictions[v]);
        if (kIsLast && v % kPanelVectors == 0)
          __builtin_prefetch(upcoming[v / kPanelVectors] + offset_of(v, i), 0, 2);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(results[v], values + v * kWidth);
    std::ranges::copy(to, from.begin());
  }
};

// Where a run of rows finds the matrices, and whether the sequence's own state takes those rows in.
struct DeltaPass {
  const StateRows& rows;
  const StateGeometry& geometry;
  bool is_first = false;
  bool is_kept = false;

  const float* from(int strip) const { return is_first ? rows.source_strip(strip) : own(strip); }
  float* own(int strip) const { return rows.strip(rows.use().own().table, strip); }
};

template <int kStrips>
void take_rows(const DeltaPass& pass, int head, int panel, DeltaRows& rows) {
  HWY_ALIGN float spare[kStrips][kPanel * StateShape::kMostSize];
  DeltaColumns<kStrips> columns;
  for (int i = 0; i < kStrips; ++i) {
    const int strip = head * pass.geometry.panels() + panel + i;
    columns.from[i] = pass.from(strip);
    columns.to[i] = pass.is_kept ? pass.own(strip) : spare[i];
    columns.upcoming[i] = pass.from(std::min(strip + kStrips, pass.geometry.matrix_strips() - 1));
  }
  const int size = pass.geometry.shape.key_size;
  columns.predict(rows.keys[0], size);
  for (int row = 0; row + 1 < rows.count; ++row)
    columns.template take_row<false>(rows, row, size, panel * kPanel);
  columns.template take_row<true>(rows, rows.count - 1, size, panel * kPanel);
}

void write_results(const DeltaRuleOperands& operands, int step_row, int head, HeadLine& result) {
  const StateShape& shape = operands.state.geometry.shape;
  const int size = shape.value_size;
  const int first = head * size;
  const float* gates = operands.in.row(step_row) + shape.convolved_width() + first;
  normalize(result.data(), size, operands.gain, nullptr, operands.epsilon, result.data());
  for (int i = 0; i < size; i += kWidth) {
    const Vector gate = load_first(size - i, gates + i);
    store(hn::Mul(load(&result[i]), times_sigmoid(gate, gate)), &result[i]);
  }
  std::copy_n(result.data(), size, operands.out.row(step_row) + first);
}

// Inputs lie a row of the tensor apart, and a history in a block of its own, so no processor foresees them.
void prefetch_inputs(const StateShape& shape, const StateRows& rows, int key_head, Range some) {
  const auto prefetch = [&](int head) {
    for (int row = some.begin; row < some.end; ++row) {
      const float* input = rows.input(head, row);
      for (int i = 0; i < shape.size_of_head(head); i += kPanel) __builtin_prefetch(input + i, 0, 2);
    }
  };
  prefetch(key_head);
  prefetch(shape.key_heads + key_head);
  const Range heads = shape.value_heads_of(key_head) + 2 * shape.key_heads;
  for (int head = heads.begin; head < heads.end; ++head) prefetch(head);
}

void run_delta_rows(const DeltaRuleOperands& operands, const StateRows& rows, int key_head, Range some) {
  const StateGeometry& geometry = operands.state.geometry;
  const StateShape& shape = geometry.shape;
  const DeltaPass pass{rows, geometry, some.begin == 0, some.end <= rows.use().own().rows};
  DeltaRows prepared;
  prepared.count = some.size();
  convolve(operands, rows, key_head, some, prepared.queries.data());
  convolve(operands, rows, shape.key_heads + key_head, some, prepared.keys.data());
  if (some.end < rows.size()) {
    prefetch_inputs(shape, rows, key_head, {some.end, std::min(rows.size(), some.end + kDeltaRows)});
  } else if (key_head + 1 < shape.key_heads) {
    prefetch_inputs(shape, rows, key_head + 1, {1 - shape.taps, std::min(rows.size(), kDeltaRows)});
  }
  const Range heads = shape.value_heads_of(key_head);
  for (int head = heads.begin; head < heads.end; ++head) {
    convolve(operands, rows, 2 * shape.key_heads + head, some, prepared.values.data());
    for (int i = 0; i < some.size(); ++i) {
      prepared.decays[i] = rows.decay(head, some.begin + i);
      prepared.strengths[i] = rows.strength(head, some.begin + i);
    }
    int panel = 0;
    for (; panel + kDeltaStrips <= geometry.panels(); panel += kDeltaStrips)
      take_rows<kDeltaStrips>(pass, head, panel, prepared);
    for (; panel < geometry.panels(); ++panel) take_rows<1>(pass, head, panel, prepared);
    for (int row = std::max(some.begin, rows.use().replayed); row < some.end; ++row)
      write_results(operands, rows.step_row(row), head, prepared.values[row - some.begin]);
  }
}

void delta_rule(const DeltaRuleOperands& operands, int sequence, int key_head) {
  const StateRows rows(operands, sequence);
  const StateGeometry& geometry = operands.state.geometry;
  const Range strips = geometry.shape.value_heads_of(key_head) * geometry.panels();
  int done = 0;
  for (const StateUse::Save& save : std::span(rows.use().saves, rows.use().save_count)) {
    for (int end = 0; done < save.rows; done = end) {
      end = std::min(save.rows, done + kDeltaRows);
      run_delta_rows(operands, rows, key_head, {done, end});
    }
    const DeltaPass pass{rows, geometry, done == 0};
    for (int strip = strips.begin; strip < strips.end; ++strip) {
      float* to = rows.strip(save.table, strip);
      if (const float* from = pass.from(strip); from != to)
        std::copy_n(from, geometry.shape.key_size * kPanel, to);
    }
  }
  if (done < rows.size()) run_delta_rows(operands, rows, key_head, {done, rows.size()});
  rows.save_history(key_head);
}
