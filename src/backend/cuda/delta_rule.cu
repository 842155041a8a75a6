// The recurrent layer, in three kernels. Only the second goes through a sequence's rows in order.

#include "backend/cuda/kernels.cuh"
#include "backend/cuda/threads.cuh"
#include "backend/delta_rules.h"

namespace tenon::gpu {
namespace {

constexpr int kColumns = StateGeometry::kColumns;
constexpr int kMostSize = StateShape::kMostSize;

// The first and the last kernel give a warp to each head of each row.
constexpr int kHeadsInBlock = 4;
constexpr int kLaneChannels = kMostSize / kWarp;

// The second gives a block of threads to each strip, which it keeps in registers. Eight neighbouring threads
// share two columns, so a sum over the key's dimensions ends in three shuffles.
constexpr int kSharers = 8;
constexpr int kStripThreads = kSharers * kColumns / 2;
constexpr int kQuads = kMostSize / 4 / kSharers;  // of dimensions, for each thread
constexpr int kTileRows = 16;

struct alignas(16) Quad {
  float values[4];
};
struct alignas(8) Pair {
  float values[2];
};

// What a strip needs of one row.
struct TileRow {
  Quad query[kMostSize / 4];
  Quad key[kMostSize / 4];
  Pair value[kColumns / 2];
  float strength;
  float decay;
};
constexpr int kTileBytes = static_cast<int>(sizeof(TileRow)) * kTileRows;

// One sequence's rows: those that its state replays, and then the step's. Before them is the convolution's
// history.
struct RunRows {
  const DeltaRule& op;
  const StateRun& run;

  __device__ int size() const { return run.use.replayed + run.rows; }
  __device__ int step_row(int row) const { return run.first_row + row - run.use.replayed; }
  __device__ bool has_source() const { return run.use.source != StateUse::kZeros; }

  __device__ float input(int head, int row, int channel) const {
    if (row >= run.use.replayed)
      return to_float(op.type,
                      op.in.row(step_row(row))[op.state.geometry.shape.column_of_head(head) + channel]);
    return has_source() ? op.state.input(op.blocks + run.use.source, head, row)[channel] : 0;
  }
  __device__ float gate(int column, int row) const {
    return row >= run.use.replayed ? op.gates.row(step_row(row))[column]
                                   : *op.state.gate(op.blocks + run.use.source, column, row);
  }
  __device__ float* prepared(int head, int row) const {
    return op.prepared.row(run.first_prepared + row) + head * op.state.geometry.line_floats();
  }
  __device__ Pair& prepared_gates(int value_head, int row) const {
    return reinterpret_cast<Pair*>(prepared(op.state.geometry.shape.convolved_heads(), row))[value_head];
  }
};

__device__ inline void convolve_head(const RunRows& rows, int head, int row) {
  const DeltaRule& op = rows.op;
  const StateShape& shape = op.state.geometry.shape;
  const int size = shape.size_of_head(head);
  float x[kLaneChannels] = {};
  for (int tap = 0; tap < shape.taps; ++tap) {
    const float* weights = op.convolution + tap * shape.convolved_width() + shape.column_of_head(head);
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      const int channel = i * kWarp + lane();
      if (channel < size)
        x[i] = fmaf(weights[channel], rows.input(head, row + tap + 1 - shape.taps, channel), x[i]);
    }
  }
  float squares = 0;
#pragma unroll
  for (float& value : x) {
    value = numeric::activate(Activation::kSilu, value);
    squares = fmaf(value, value, squares);
  }
  const int value_head = head - 2 * shape.key_heads;
  const float scale =
      value_head < 0 ? numeric::unit_scale(across_warp(squares, Plus()), head < shape.key_heads, size) : 1;
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    const int channel = i * kWarp + lane();
    if (channel < op.state.geometry.line_floats()) rows.prepared(head, row)[channel] = x[i] * scale;
  }
  if (value_head < 0 || lane() != 0) return;
  const float step_logit = rows.gate(shape.value_heads + value_head, row) + op.step_bias[value_head];
  rows.prepared_gates(value_head, row) = {numeric::activate(Activation::kSigmoid, rows.gate(value_head, row)),
                                          numeric::decay_of(op.log_rates[value_head], step_logit)};
}

// A sequence's first row also takes those that are replayed.
__global__ void __launch_bounds__(kHeadsInBlock* kWarp, 1) convolve(const DeltaRule op) {
  follow_previous_kernel();
  const int head = block_y() * kHeadsInBlock + warp();
  const int index = op.run_of_row[block_x()];
  if (index < 0 || head >= op.state.geometry.shape.convolved_heads()) return;
  const RunRows rows{op, op.runs[index]};
  const int own = block_x() - rows.run.first_row + rows.run.use.replayed;
  for (int row = block_x() == rows.run.first_row ? 0 : own; row <= own; ++row) convolve_head(rows, head, row);
}

// A thread's part of a strip: two columns of every eighth quad of dimensions.
class StripPart {
 public:
  __device__ void load(const float* strip, int size) {
    for_each_pair([&](Pair& pair, int dimension) {
      pair = strip != nullptr && dimension < size
                 ? reinterpret_cast<const Pair*>(strip + dimension * kColumns)[column_pair()]
                 : Pair{};
    });
  }
  __device__ void store(float* strip, int size) {
    for_each_pair([&](Pair& pair, int dimension) {
      if (dimension < size) reinterpret_cast<Pair*>(strip + dimension * kColumns)[column_pair()] = pair;
    });
  }

  // Takes a row in, and returns what its query then reads.
  __device__ Pair take(const TileRow& row) {
    const Pair predicted = read(row.key);
    const Pair value = row.value[column_pair()];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const Quad key = row.key[quad * kSharers + sharer()];
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const float error = (value.values[c] - row.decay * predicted.values[c]) * row.strength;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          pairs_[quad][i].values[c] = fmaf(key.values[i], error, row.decay * pairs_[quad][i].values[c]);
      }
    }
    return read(row.query);
  }

  __device__ static int sharer() { return thread() % kSharers; }
  __device__ static int column_pair() { return thread() / kSharers; }

 private:
  template <typename Visit>
  __device__ void for_each_pair(const Visit& visit) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(pairs_[quad][i], (quad * kSharers + sharer()) * 4 + i);
    }
  }

  // Two chains for each column halve the wait between dependent sums.
  __device__ Pair read(const Quad* vector) const {
    Pair chains[2] = {};
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const Quad x = vector[quad * kSharers + sharer()];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int c = 0; c < 2; ++c)
          chains[i % 2].values[c] = fmaf(x.values[i], pairs_[quad][i].values[c], chains[i % 2].values[c]);
      }
    }
    Pair sums{chains[0].values[0] + chains[1].values[0], chains[0].values[1] + chains[1].values[1]};
#pragma unroll
    for (int mask = 1; mask < kSharers; mask *= 2) {
      const Pair other = of_other_lane(sums, mask);
      sums = {sums.values[0] + other.values[0], sums.values[1] + other.values[1]};
    }
    return sums;
  }

  Pair pairs_[kQuads][4];
};

__device__ inline void fill_tile(const RunRows& rows, int head, int panel, int first, int count,
                                 TileRow* tile) {
  static_assert(kStripThreads == 2 * kMostSize / 4);
  const StateGeometry& geometry = rows.op.state.geometry;
  const StateShape& shape = geometry.shape;
  const bool of_key = thread() >= kMostSize / 4;
  const int quad = thread() % (kMostSize / 4);
  const int own_head = shape.key_head_of(head) + (of_key ? shape.key_heads : 0);
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    (of_key ? tile[i].key : tile[i].query)[quad] =
        4 * quad < geometry.line_floats()
            ? reinterpret_cast<const Quad*>(rows.prepared(own_head, first + i))[quad]
            : Quad{};
  }
  for (int i = thread() / kSharers; i < count; i += kStripThreads / kSharers) {
    const float* values = rows.prepared(2 * shape.key_heads + head, first + i) + panel * kColumns;
    tile[i].value[thread() % kSharers] = reinterpret_cast<const Pair*>(values)[thread() % kSharers];
  }
  if (thread() >= count) return;
  const Pair gates = rows.prepared_gates(head, first + thread());
  tile[thread()].strength = gates.values[0];
  tile[thread()].decay = gates.values[1];
}

// Each row's result takes the place of its value.
__global__ void __launch_bounds__(kStripThreads) recur(const DeltaRule op) {
  follow_previous_kernel();
  const RunRows rows{op, op.runs[block_y()]};
  if (rows.run.rows == 0) return;
  const StateUse& use = rows.run.use;
  const StateShape& shape = op.state.geometry.shape;
  const int head = block_x() / op.state.geometry.panels();
  const int panel = block_x() % op.state.geometry.panels();
  auto* tile = reinterpret_cast<TileRow*>(shared_memory());

  StripPart part;
  part.load(rows.has_source() ? op.state.strip(op.blocks + use.source, block_x()) : nullptr, shape.key_size);
  int done = 0;
  for (int save = 0; save <= use.save_count; ++save) {
    const int end = save < use.save_count ? use.saves[save].rows : rows.size();
    while (done < end) {
      const int count = clamped(end - done, 1, kTileRows);
      __syncthreads();
      fill_tile(rows, head, panel, done, count, tile);
      __syncthreads();
      for (int i = 0; i < count; ++i, ++done) {
        const Pair result = part.take(tile[i]);
        float* values = rows.prepared(2 * shape.key_heads + head, done) + panel * kColumns;
        if (StripPart::sharer() == 0) reinterpret_cast<Pair*>(values)[StripPart::column_pair()] = result;
      }
    }
    if (save < use.save_count)
      part.store(op.state.strip(op.blocks + use.saves[save].table, block_x()), shape.key_size);
  }
}

// Each thread moves its own channels, and only towards the start, which is safe in place.
__device__ inline void save_history(const RunRows& rows, int head) {
  const DeltaRule& op = rows.op;
  const StateShape& shape = op.state.geometry.shape;
  const StateUse& use = rows.run.use;
  const int value_head = head - 2 * shape.key_heads;
  for (int save = 0; save < use.save_count; ++save) {
    const int* blocks = op.blocks + use.saves[save].table;
    const int taken = use.saves[save].rows;
    const int logged = save + 1 == use.save_count ? rows.size() - taken : 0;
    for (int row = 1 - shape.taps; row < logged; ++row) {
      for (int channel = lane(); channel < shape.size_of_head(head); channel += kWarp)
        op.state.input(blocks, head, row)[channel] = rows.input(head, taken + row, channel);
      const int column = lane() * shape.value_heads + value_head;
      if (row >= 0 && value_head >= 0 && lane() < 2)
        *op.state.gate(blocks, column, row) = rows.gate(column, taken + row);
    }
  }
}

// `results` is null for a row that is only padding, which gets zeros.
__device__ inline void write_head(const DeltaRule& op, int value_head, const float* results) {
  const StateShape& shape = op.state.geometry.shape;
  const int first = value_head * shape.value_size;
  float x[kLaneChannels];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    const int channel = i * kWarp + lane();
    x[i] = results != nullptr && channel < shape.value_size ? results[channel] : 0;
    squares = fmaf(x[i], x[i], squares);
  }
  const float scale = numeric::inverse_deviation(across_warp(squares, Plus()), shape.value_size, op.epsilon);
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    const int channel = i * kWarp + lane();
    if (channel >= shape.value_size) continue;
    const float gate = to_float(op.type, op.in.row(block_x())[shape.convolved_width() + first + channel]);
    op.out.row(block_x())[first + channel] =
        to_half(op.type, x[i] * scale * op.gain[channel] * numeric::activate(Activation::kSilu, gate));
  }
}

// A sequence's first row also saves its history.
__global__ void __launch_bounds__(kHeadsInBlock* kWarp, 1) finish(const DeltaRule op) {
  follow_previous_kernel();
  const StateShape& shape = op.state.geometry.shape;
  const int head = block_y() * kHeadsInBlock + warp();
  if (head >= shape.convolved_heads()) return;
  const float* results = nullptr;
  if (const int index = op.run_of_row[block_x()]; index >= 0) {
    const RunRows rows{op, op.runs[index]};
    if (block_x() == rows.run.first_row) save_history(rows, head);
    results = rows.prepared(head, block_x() - rows.run.first_row + rows.run.use.replayed);
  }
  if (head >= 2 * shape.key_heads) write_head(op, head - 2 * shape.key_heads, results);
}

}  // namespace

Status prepare_delta_rule() {
  return first_failure({load_kernel(convolve, 0), load_kernel(recur, kTileBytes), load_kernel(finish, 0)});
}

Status enqueue(const Queue& queue, const DeltaRule& op) {
  const StateGeometry& geometry = op.state.geometry;
  const dim3 heads(op.rows, tiles_of(geometry.shape.convolved_heads(), kHeadsInBlock));
  return first_failure(
      {launch(queue, convolve, heads, kHeadsInBlock * kWarp, 0, op),
       launch(queue, recur, dim3(geometry.matrix_strips(), op.run_count), kStripThreads, kTileBytes, op),
       launch(queue, finish, heads, kHeadsInBlock * kWarp, 0, op)});
}

}  // namespace tenon::gpu
