#pragma once

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/hopper/product_ring.cuh"
#include "backend/cuda/row_tiles.cuh"

// Products with many rows. Each block takes tiles of 128 channels until none is left, and a tile's segments
// in turn. Two warpgroups sum, and one thread of a third feeds them. A tile's outputs leave through the copy
// engine while the next is summed.
namespace tenon::gpu::hopper {

constexpr int kTiledGroups = 2;
constexpr int kTiledChannels = kTiledGroups * kGroupChannels;

// The epilogues that decoders use. Another would be unrolled for each of up to 96 sums.
inline bool has_tiled_epilogue(const Linear& op) {
  if (op.logits.data != nullptr) return false;
  if (!op.gated) return op.activation == Activation::kIdentity;
  return op.residual.data == nullptr &&
         (op.activation == Activation::kSilu || op.activation == Activation::kGeluTanh ||
          op.activation == Activation::kGegelu);
}

// Of one row of a warpgroup's outputs.
TENON_PORTABLE inline int output_bytes(const Linear& op) { return op.gated ? kLineBytes / 2 : kLineBytes; }

using product::RowTile;

// The order in which clusters take tiles: expert by expert, down a band of rows, and then across. So the
// tiles that run together have few rows and few weights among them, and the L2 cache holds both.
template <int kRows>
class TileOrder {
 public:
  __device__ explicit TileOrder(const Product& p)
      : op_(p.op), cluster_(p.cluster), across_(tiles_of(p.op.weight.channels, kTiledChannels * cluster_)) {}

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
    const int clusters = static_cast<int>(gridDim.x) / cluster_;
    const bool is_routed = op_.experts.count > 0;
#pragma unroll 1
    for (int expert = 0, tile = first(); expert < max(1, op_.experts.count);) {
      const int begin = is_routed ? op_.experts.starts[expert] : 0;
      const int end = is_routed ? op_.experts.starts[expert + 1] : op_.rows;
      const int down = tiles_of(end - begin, kRows);
      if (tile < down * across_) {
        visit(RowTile{expert, begin + row(tile, down), end}, channel(tile, down));
        tile += clusters;
      } else {
        tile -= down * across_;
        ++expert;
      }
    }
  }
  // Without experts.
  __device__ int first_channel() const { return channel(first(), tiles_of(op_.rows, kRows)); }

 private:
  static constexpr int kBand = 8;

  __device__ int first() const { return block_x() / cluster_; }
  __device__ int above(int tile) const { return tile / (kBand * across_) * kBand; }
  __device__ int height(int tile, int down) const { return min(kBand, down - above(tile)); }
  __device__ int row(int tile, int down) const {
    return (above(tile) + tile % (kBand * across_) % height(tile, down)) * kRows;
  }
  __device__ int channel(int tile, int down) const {
    return (tile % (kBand * across_) / height(tile, down) * cluster_ + block_x() % cluster_) * kTiledChannels;
  }

  const Linear& op_;
  int cluster_;
  int across_;
};

// A warpgroup's outputs in shared memory, where their residual comes first. One of its threads gives the copy
// engine its orders.
template <HalfType kType, int kRows>
class Outputs {
 public:
  __device__ Outputs(const Product& p, int group)
      : p_(p), group_(group), rows_(first_line() + group * kRows * output_bytes(p.op)) {}

  __device__ static uint32_t residual_arrived(int group) { return barrier_at(2 * kMostStages + group); }

  // Some time before finish(), which it spares the wait.
  __device__ void begin(const Waiter& waiter, int first_row, int channel) const {
    if (!leads()) return;
    ptx::wait_for_stores_to_read();
    if (p_.op.residual.data == nullptr || waiter.has_given_up()) return;
    ptx::barrier_expect(residual_arrived(group_), kRows * kLineBytes);
    ptx::load_box(rows_, p_.residual, residual_arrived(group_), channel, first_row);
  }

  __device__ void finish(Waiter& waiter, const RowTile& tile, int channel, float (&sums)[kRows / 2]) {
    const Linear& op = p_.op;
    scale_and_add_bias(tile.expert, channel + panel() * kTile, sums);
    if (op.residual.data != nullptr) {
      waiter.wait(residual_arrived(group_), parity_);
      parity_ ^= 1;
    } else {
      ptx::sync_threads(1 + group_, kGroupThreads);
    }
    if (!op.gated) {
      write_plain(sums);
    } else if (op.activation == Activation::kSilu) {
      write_gated<Activation::kSilu>(sums);
    } else if (op.activation == Activation::kGeluTanh) {
      write_gated<Activation::kGeluTanh>(sums);
    } else {
      write_gated<Activation::kGegelu>(sums);
    }
    ptx::fence_shared_for_async();
    ptx::sync_threads(1 + group_, kGroupThreads);
    const int column = op.gated ? channel / 2 : channel;
    if (op.experts.count > 0 && tile.first_row + kRows > tile.end_row) {
      store_own_rows(tile, column);
    } else if (leads()) {
      ptx::store_box(p_.out, rows_, column, tile.first_row);
    }
  }

  __device__ static void end() {
    if (leads()) ptx::wait_for_stores_to_read();
  }

 private:
  __device__ static bool leads() { return thread() % kGroupThreads == 0; }
  __device__ static int panel() { return warp() % kGroupWarps; }

  __device__ void scale_and_add_bias(int expert, int first_channel, float (&sums)[kRows / 2]) const {
    const Linear& op = p_.op;
    if (first_channel >= op.weight.channels) return;
    const int stored = expert * op.weight.channels + first_channel;
    if (op.channel_scales != nullptr) {
      const float scales[] = {op.channel_scales[stored + row_of(0)], op.channel_scales[stored + row_of(1)]};
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) sums[i] *= scales[lane_row_of(i)];
    }
    if (op.bias != nullptr) {
      const float bias[] = {op.bias[stored + row_of(0)], op.bias[stored + row_of(1)]};
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) sums[i] += bias[lane_row_of(i)];
    }
    if (op.gated || op.scale == 1) return;
#pragma unroll
    for (float& sum : sums) sum *= op.scale;
  }

  // Half lines have the copy engine's 64-byte swizzle.
  __device__ Piece* gated_piece(int row, int piece) const {
    return pointer_to<Piece>(rows_ + row * kLineBytes / 2) + (piece ^ (row / 2 % 4));
  }

  // The copy engine would also store over the next expert's rows.
  __device__ void store_own_rows(const RowTile& tile, int first_column) const {
    const Linear& op = p_.op;
    const int pieces = output_bytes(op) / static_cast<int>(sizeof(Piece));
    const int piece = thread() % pieces;
    const int column = first_column + piece * kPieceHalves;
    if (column >= op.weight.channels / (op.gated ? 2 : 1)) return;
#pragma unroll 1
    for (int row = thread() % kGroupThreads / pieces; tile.first_row + row < tile.end_row;
         row += kGroupThreads / pieces) {
      *reinterpret_cast<Piece*>(op.out.row(tile.first_row + row) + column) =
          *(op.gated ? gated_piece(row, piece)
                     : pointer_to<Piece>(rows_) + swizzled(row, piece * kPieceHalves) / kPieceHalves);
    }
  }

  // Each takes 16 rows at a time.
  template <Activation kActivation>
  __device__ void write_gated(const float (&sums)[kRows / 2]) const {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += Sums::kCount) {
      const auto gated = [&](int j) {
        return product::apply_gate(kActivation, p_.op.limit, sums[i + j], sums[i + j + 2]);
      };
      const uint32_t words[] = {pack<kType>(gated(0), gated(1)), pack<kType>(gated(4), gated(5))};
      ptx::stmatrix_transposed(gated_piece(2 * i + lane() % kTile, panel()), words);
    }
  }

  __device__ void write_plain(float (&sums)[kRows / 2]) const {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += Sums::kCount) {
      Half* place = pointer_to<Half>(rows_) +
                    swizzled(2 * i + lane() / kTile * 8 + lane() % 8, panel() * kTile + lane() / 8 % 2 * 8);
      uint32_t words[4];
      if (p_.op.residual.data != nullptr) {
        ptx::ldmatrix_transposed(words, place);
#pragma unroll
        for (int j = 0; j < Sums::kCount; ++j)
          sums[i + j] += to_float(kType, static_cast<Half>(words[j / 2] >> (j % 2 * 16)));
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) words[j] = pack<kType>(sums[i + 2 * j], sums[i + 2 * j + 1]);
      ptx::stmatrix_transposed(place, words);
    }
  }

  const Product& p_;
  int group_;
  uint32_t rows_;
  int parity_ = 0;
};

template <HalfType kType, typename Weights, int kRows>
__device__ void sum_tiles(const Product& p, ProductRing<Weights, kRows, true>& ring, int group) {
  Outputs<kType, kRows> outputs(p, group);
  TileOrder<kRows>(p).for_own([&](const RowTile& tile, int first_channel) {
    const int channel = first_channel + group * kGroupChannels;
    float totals[kRows / 2] = {};
#pragma unroll 1
    for (int first = 0; first < p.steps; first += p.segment_steps) {
      float sums[kRows / 2] = {};
      ring.template sum<kType>(group, min(p.segment_steps, p.steps - first), sums);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) totals[i] += sums[i];
      if (first == 0) outputs.begin(ring, tile.first_row, channel);
    }
    if constexpr (Weights::kFp8Inputs) {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i)
        totals[i] *= p.op.fp8.scales[min(tile.first_row + row_of_sum(i), p.op.rows - 1)];
    }
    outputs.finish(ring, tile, channel, totals);
  });
  outputs.end();
}

template <HalfType kType, typename Weights, int kRows>
__global__ void __launch_bounds__((kTiledGroups + 1) * kGroupThreads, 1)
    tiled_product(const __grid_constant__ Product p) {
  const bool feeds = thread() == kTiledGroups * kGroupThreads;
  const int group = warpgroup();
  ProductRing<Weights, kRows, true> ring(p, first_line() + kTiledGroups * kRows * output_bytes(p.op));
  int ahead = 0;
  if (feeds) {
    for (int i = 0; i < kTiledGroups; ++i) ptx::barrier_init(Outputs<kType, kRows>::residual_arrived(i), 1);
    ring.init();
    // Which experts have rows is not known until the kernel before has ended.
    if (p.op.experts.count == 0) ahead = ring.fetch_ahead(0, p.steps, TileOrder<kRows>(p).first_channel());
  }
  ptx::sync_cluster();
  follow_previous_kernel();

  if (group == kTiledGroups) {
    ptx::give_up_registers<40>();
    if (feeds) {
      TileOrder<kRows>(p).for_own([&](const RowTile& tile, int first_channel) {
        ring.fetch(0, p.steps, ahead, tile.first_row, tile.expert * p.op.weight.channels + first_channel);
        ahead = 0;
      });
    }
  } else {
    ptx::take_registers<232>();
    sum_tiles<kType>(p, ring, group);
  }
  // No block may leave while another can still arrive at its barriers.
  ptx::sync_cluster();
}

}  // namespace tenon::gpu::hopper
