// Kernels that only move data: within a device, between devices, and to and from the host.

#include "backend/cuda/dequantize.cuh"
#include "backend/cuda/kernels.cuh"

namespace tenon::gpu {
namespace {

constexpr int kThreads = 512;
// Loads that a thread has in flight, which is what hides the latency of a link.
constexpr int kCopyBatch = 4;
constexpr int kBackgroundBlocks = 16;

__global__ void __launch_bounds__(kThreads) embed(const Embed op) {
  follow_previous_kernel();
  const int key = op.keys[block_x()];
  if (key >= 0 && (key < op.first_key || key >= op.end_key)) return;
  Half* out = op.out.row(block_x());
  if (key < 0) {
    for (int i = thread(); i < op.table.inputs; i += threads()) {
      out[i] = op.features.data != nullptr ? to_half(op.type, op.features.row(-1 - key)[i]) : Half{0};
    }
    return;
  }
  const float scale = op.factors != nullptr ? op.scale * op.factors[block_x()] : op.scale;
  if (op.table.codes.code != Code::kPlain) {
    for (int i = thread(); i < op.table.inputs; i += threads()) {
      const Half weight = to_half(op.type, decoded_weight(op.table, key - op.first_key, i));
      out[i] = to_half(op.type, to_float(op.type, weight) * scale);
    }
    return;
  }
  for (int i = thread() * kPieceHalves; i < op.table.inputs; i += threads() * kPieceHalves) {
    Floats x = load_floats(op.type, op.table.data + op.table.offset(key - op.first_key, i));
    multiply_by(x, scale);
    store_floats(op.type, x, out + i);
  }
}

__device__ bool is_aligned(const Half* first, int stride) {
  return reinterpret_cast<uintptr_t>(first) % sizeof(Piece) == 0 && stride % kPieceHalves == 0;
}

__global__ void __launch_bounds__(kThreads) pick(const Pick op) {
  follow_previous_kernel();
  const int target = op.targets != nullptr ? op.targets[block_x()] : block_x();
  if (target < 0) return;
  const int listed = op.list != nullptr ? op.list[block_x() * op.group] : block_x();
  const bool from_other = listed < -1 && op.other.data != nullptr;
  const Rows in = from_other ? op.other : op.in;
  const int source = from_other ? -2 - listed : listed;
  Half* out = op.out.row(target);
  const bool in_pieces =
      op.step == 1 && source >= 0 && is_aligned(in.data, in.stride) && is_aligned(op.out.data, op.out.stride);
  const int pieces = in_pieces ? op.width / kPieceHalves : 0;
  for (int i = thread(); i < pieces; i += threads())
    reinterpret_cast<Piece*>(out)[i] = reinterpret_cast<const Piece*>(in.row(source))[i];
#pragma unroll 4
  for (int i = pieces * kPieceHalves + thread(); i < op.width; i += threads())
    out[i * op.step] = source < 0 ? Half{0} : in.row(source)[i];
}

// A block for each kThreads tokens of each row.
__global__ void __launch_bounds__(kThreads) spread_logits(const SpreadLogits op) {
  follow_previous_kernel();
  const int parts = tiles_of(op.width, kThreads);
  const int row = block_x() / parts;
  const int token = block_x() % parts * kThreads + thread();
  if (token >= op.width) return;
  const float source = op.sources[token];
  op.out.row(row)[token] = source < 0 ? kMinusInfinity : op.in.row(row)[static_cast<int>(source)];
}

__device__ int expert_of(const Experts& experts, int row) {
  int expert = 0;
  for (int step = kMaxExperts / 2; step > 0; step /= 2) {
    if (expert + step < experts.count && experts.starts[expert + step] <= row) expert += step;
  }
  return expert;
}

__global__ void __launch_bounds__(kThreads) reorder(const Reorder op) {
  follow_previous_kernel();
  const int row = block_x();
  const Half* in = op.in.row(op.experts.sources != nullptr ? op.experts.sources[row] : row);
  const float* order = op.order + expert_of(op.experts, row) * tiles_of(op.width, kTile) * kTile;
#pragma unroll 4
  for (int i = thread(); i < op.width; i += threads()) op.out.row(row)[i] = in[static_cast<int>(order[i])];
}

__global__ void __launch_bounds__(kThreads) convert(const Convert op) {
  follow_previous_kernel();
  Half* halves = op.halves.row(block_x());
  float* floats = op.floats.row(block_x());
  for (int i = thread(); i < op.width; i += threads()) {
    if (op.widens) {
      floats[i] = to_float(op.type, halves[i]);
    } else {
      halves[i] = to_half(op.type, floats[i]);
    }
  }
}

__global__ void __launch_bounds__(kThreads) carry_tokens(const CarryTokens op) {
  follow_previous_kernel();
  const int row = block_x() * threads() + thread();
  if (row < op.rows && op.keys[row] >= op.first_sampled)
    op.keys[row] = op.sampled[op.keys[row] - op.first_sampled].token;
}

// Columns from `first` on, `count` Units of each row.
template <typename Unit>
__device__ void copy_units(const Copy& op, const Copy::Source& source, int first, int count) {
  const int step = static_cast<int>(gridDim.x) * threads();
  for (int base = block_x() * threads() + thread(); base < op.rows * count; base += kCopyBatch * step) {
    Unit units[kCopyBatch] = {};
    Unit* targets[kCopyBatch] = {};
#pragma unroll
    for (int i = 0; i < kCopyBatch; ++i) {
      const int row = (base + i * step) / count;
      const int column = (base + i * step) % count;
      if (row >= op.rows) continue;
      if (op.keys != nullptr && (op.keys[row] < source.first_key || op.keys[row] >= source.end_key)) continue;
      units[i] = reinterpret_cast<const Unit*>(source.from.row(row) + first)[column];
      targets[i] = reinterpret_cast<Unit*>(op.to.row(row) + source.column + first) + column;
    }
#pragma unroll
    for (int i = 0; i < kCopyBatch; ++i) {
      if (targets[i] != nullptr) *targets[i] = units[i];
    }
  }
}

__global__ void __launch_bounds__(kThreads) copy(const Copy op) {
  follow_previous_kernel();
  // Indexing the argument by a variable would copy all of it to each thread's stack.
  Copy::Source source;
#pragma unroll
  for (int i = 0; i < kMaxSources; ++i) {
    if (i == block_y()) source = op.sources[i];
  }
  const bool aligned = is_aligned(source.from.data, source.from.stride) &&
                       is_aligned(op.to.data + source.column, op.to.stride);
  const int pieces = aligned ? source.width / kPieceHalves : 0;
  copy_units<Piece>(op, source, 0, pieces);
  copy_units<Half>(op, source, pieces * kPieceHalves, source.width - pieces * kPieceHalves);
}

}  // namespace

Status prepare_moves() {
  return first_failure({load_kernel(embed, 0), load_kernel(pick, 0), load_kernel(spread_logits, 0),
                        load_kernel(reorder, 0), load_kernel(convert, 0), load_kernel(carry_tokens, 0),
                        load_kernel(copy, 0)});
}

Status enqueue(const Queue& queue, const Embed& op) {
  return launch(queue, embed, dim3(op.rows), threads_for(tiles_of(op.table.inputs, kPieceHalves), kThreads),
                0, op);
}

Status enqueue(const Queue& queue, const Pick& op) {
  return launch(queue, pick, dim3(op.rows), threads_for(op.width, kThreads), 0, op);
}

Status enqueue(const Queue& queue, const SpreadLogits& op) {
  return launch(queue, spread_logits, dim3(op.rows * tiles_of(op.width, kThreads)), kThreads, 0, op);
}

Status enqueue(const Queue& queue, const Reorder& op) {
  return launch(queue, reorder, dim3(op.rows), threads_for(op.width, kThreads), 0, op);
}

Status enqueue(const Queue& queue, const Convert& op) {
  return launch(queue, convert, dim3(op.rows), threads_for(op.width, kThreads), 0, op);
}

Status enqueue(const Queue& queue, const CarryTokens& op) {
  return launch(queue, carry_tokens, dim3(tiles_of(op.rows, kThreads)), threads_for(op.rows, kThreads), 0,
                op);
}

Status enqueue(const Queue& queue, const Copy& op) {
  int pieces = 0;
  for (int i = 0; i < op.source_count; ++i) {
    const int own = op.rows * tiles_of(op.sources[i].width, kPieceHalves);
    pieces = own > pieces ? own : pieces;
  }
  if (pieces == 0) return kSuccess;
  const int most =
      tiles_of(op.in_background ? kBackgroundBlocks : 2 * queue.target.multiprocessors, op.source_count);
  const dim3 grid(clamped(tiles_of(pieces, kThreads * kCopyBatch), 1, most), op.source_count);
  // No card has yet shown that a kernel which starts early is safe with another card's memory.
  queue.state->ends_in_kernel = false;
  return launch(queue, copy, grid, threads_for(pieces, kThreads), 0, op);
}

}  // namespace tenon::gpu
