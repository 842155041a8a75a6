// LoRA's two products. Each row finds its own adapter, so one graph serves any mix of them.

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/kernels.cuh"

namespace tenon::gpu {
namespace {

static_assert(kRankGroup == kPieceHalves);

constexpr int kThreads = 256;
// A block of adapt_down takes this many channels, for those of a band of rows that share an adapter.
constexpr int kDownChannels = 4;
constexpr int kBandRows = 8;
constexpr int kMostDownBlocks = 16;

// What a row's slot holds for the op.
struct RowAdapter {
  AdapterEntry entry;
  const Half* down = nullptr;
  const Half* up = nullptr;

  __device__ RowAdapter(const Adapters& adapters, int row) {
    if (adapters.slots[row] < 0) return;
    const std::byte* slot = adapters.memory + adapters.slot_bytes * adapters.slots[row];
    entry = reinterpret_cast<const AdapterEntry*>(slot)[adapters.op];
    down = reinterpret_cast<const Half*>(slot + entry.down);
    up = reinterpret_cast<const Half*>(slot + entry.up);
  }
};

struct DownSums {
  float values[kDownChannels];

  __device__ DownSums operator+(DownSums other) const {
#pragma unroll
    for (int i = 0; i < kDownChannels; ++i) other.values[i] += values[i];
    return other;
  }
};

__device__ float chain(float sum, const Floats& x, const Floats& y) {
#pragma unroll
  for (int i = 0; i < kPieceHalves; ++i) sum = fmaf(x.values[i], y.values[i], sum);
  return sum;
}

__device__ float times_up(HalfType type, const RowAdapter& adapter, const Half* low, int channel) {
  const Half* weights = adapter.up + int64_t{adapter.entry.rank} * channel;
  float sum = 0;
  for (int i = 0; i < adapter.entry.rank; i += kPieceHalves)
    sum = chain(sum, load_floats(type, low + i), load_floats(type, weights + i));
  return sum;
}

// The block of a band's first row with some adapter does all of those rows. Threads share the inputs by the
// width alone, so the other rows change no bit.
__global__ void __launch_bounds__(kThreads) adapt_down(const AdaptDown op) {
  follow_previous_kernel();
  const int band = block_x() / kBandRows * kBandRows;
  unsigned members = 0;
  for (int i = 0; i < kBandRows && band + i < op.rows; ++i)
    members |= op.adapters.slots[band + i] == op.adapters.slots[block_x()] ? 1U << i : 0U;
  if ((members & ((1U << (block_x() - band)) - 1)) != 0) return;

  const RowAdapter adapter(op.adapters, block_x());
  const int64_t stride = tiles_of(op.width, kRankGroup) * kRankGroup;
  for (int first = block_y() * kDownChannels; first < adapter.entry.channels_before();
       first += static_cast<int>(gridDim.y) * kDownChannels) {
    DownSums sums[kBandRows] = {};
    for (int at = thread() * kPieceHalves; at < op.width; at += threads() * kPieceHalves) {
      Floats weights[kDownChannels];
#pragma unroll
      for (int j = 0; j < kDownChannels; ++j)
        weights[j] = load_floats(op.type, adapter.down + stride * (first + j) + at);
#pragma unroll
      for (int i = 0; i < kBandRows; ++i) {
        if ((members >> i & 1U) == 0) continue;
        const Floats x = to_floats(op.type, load_piece(op.in.row(band + i) + at, op.width - at));
#pragma unroll
        for (int j = 0; j < kDownChannels; ++j) sums[i].values[j] = chain(sums[i].values[j], x, weights[j]);
      }
    }
#pragma unroll
    for (int i = 0; i < kBandRows; ++i) {
      if ((members >> i & 1U) == 0) continue;
      const DownSums total = across_block(sums[i], Plus(), DownSums{});
      if (thread() > 0) continue;
#pragma unroll
      for (int j = 0; j < kDownChannels; ++j)
        op.low.row(band + i)[first + j] = to_half(op.type, total.values[j]);
    }
  }
}

// A thread for each piece of outputs.
__global__ void __launch_bounds__(kThreads) adapt_up(const AdaptUp op) {
  follow_previous_kernel();
  const int row = block_x();
  const int first = (block_y() * threads() + thread()) * product::channels_for_piece(op.product);
  if (first >= op.product.weight.channels) return;
  const RowAdapter adapter(op.adapters, row);
  product::finish_piece(op.product, 0, row, first, [&](int further) {
    Floats sums = load_floats(op.sums.row(row) + first + further);
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i) {
      const int channel = first + further + i;
      const int part = op.adapters.parts.of(channel);
      if (!adapter.entry.has(part)) continue;
      sums.values[i] +=
          times_up(op.product.type, adapter, op.low.row(row) + adapter.entry.channels_before(part), channel);
    }
    return sums;
  });
}

__global__ void __launch_bounds__(kThreads) adapt_embed(const AdaptEmbed op) {
  follow_previous_kernel();
  const Embed& embed = op.embed;
  const int key = embed.keys[block_x()];
  const RowAdapter adapter(op.adapters, block_x());
  if (key < embed.first_key || key >= embed.end_key || adapter.entry.rank == 0) return;
  const Half* low = adapter.down + int64_t{adapter.entry.rank} * (key - embed.first_key);
  Half* out = embed.out.row(block_x());
  for (int i = thread(); i < embed.table.inputs; i += threads())
    out[i] = to_half(embed.type,
                     fmaf(times_up(embed.type, adapter, low, i), embed.scale, to_float(embed.type, out[i])));
}

}  // namespace

Status prepare_adapters() {
  return first_failure({load_kernel(adapt_down, kBlockScratch<DownSums>), load_kernel(adapt_up, 0),
                        load_kernel(adapt_embed, 0)});
}

Status enqueue(const Queue& queue, const AdaptDown& op) {
  const int blocks =
      clamped(op.adapters.parts.count * op.adapters.most_rank / kDownChannels, 1, kMostDownBlocks);
  return launch(queue, adapt_down, dim3(op.rows, blocks),
                threads_for(tiles_of(op.width, kPieceHalves), kThreads), kBlockScratch<DownSums>, op);
}

Status enqueue(const Queue& queue, const AdaptUp& op) {
  const int pieces = op.product.weight.channels / ((op.product.gated ? 2 : 1) * kPieceHalves);
  return launch(queue, adapt_up, dim3(op.product.rows, tiles_of(pieces, kThreads)),
                threads_for(pieces, kThreads), 0, op);
}

Status enqueue(const Queue& queue, const AdaptEmbed& op) {
  return launch(queue, adapt_embed, dim3(op.embed.rows), threads_for(op.embed.table.inputs, kThreads), 0, op);
}

}  // namespace tenon::gpu
