#pragma once

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/hopper/product_ring.cuh"

// Products with many rows. Each block takes tiles of 128 channels until none is left, and a tile's segments
// in turn. Two warpgroups sum, and one thread of a third feeds them. A tile's outputs leave through the copy
// engine while the next is summed.
namespace tenon::gpu::hopper {

constexpr int kTiledGroups = 2;
constexpr int kTiledChannels = kTiledGroups * kGroupChannels;

// The epilogues that decoders use. Another would be unrolled for each of up to 96 sums.
inline bool has_tiled_epilogue(const Linear& op) {
  if (op.logits.data != nullptr) return false;
  return op.gated ? op.activation == Activation::kSilu && op.residual.data == nullptr
                  : op.activation == Activation::kIdentity;
}

// Of one row of a warpgroup's outputs.
TENON_PORTABLE inline int output_bytes(const Linear& op) { return op.gated ? kLineBytes / 2 : kLineBytes; }

// The order in which clusters take tiles: down a band of rows, and then across. So the tiles that run
// together have few rows and few weights among them, and the L2 cache holds both.
template <int kRows>
class TileOrder {
 public:
  __device__ explicit TileOrder(const Product& p)
      : cluster_(p.cluster),
        down_(tiles_of(p.op.rows, kRows)),
        across_(tiles_of(p.op.weight.channels, kTiledChannels * cluster_)) {}

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
    const int clusters = static_cast<int>(gridDim.x) / cluster_;
#pragma unroll 1
    for (int tile = first(); tile < down_ * across_; tile += clusters) visit(row(tile), channel(tile));
  }
  __device__ int first_channel() const { return channel(first()); }

 private:
  static constexpr int kBand = 8;

  __device__ int first() const { return block_x() / cluster_; }
  __device__ int above(int tile) const { return tile / (kBand * across_) * kBand; }
  __device__ int height(int tile) const { return min(kBand, down_ - above(tile)); }
  __device__ int row(int tile) const {
    return (above(tile) + tile % (kBand * across_) % height(tile)) * kRows;
  }
  __device__ int channel(int tile) const {
    return (tile % (kBand * across_) / height(tile) * cluster_ + block_x() % cluster_) * kTiledChannels;
  }

  int cluster_;
  int down_;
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

  __device__ void finish(Waiter& waiter, int first_row, int channel, float (&sums)[kRows / 2]) {
    const Linear& op = p_.op;
    add_bias(channel + panel() * kTile, sums);
    if (op.residual.data != nullptr) {
      waiter.wait(residual_arrived(group_), parity_);
      parity_ ^= 1;
    } else {
      ptx::sync_threads(1 + group_, kGroupThreads);
    }
    if (op.gated) {
      write_gated(sums);
    } else {
      write_plain(sums);
    }
    ptx::fence_shared_for_async();
    ptx::sync_threads(1 + group_, kGroupThreads);
    if (leads()) ptx::store_box(p_.out, rows_, op.gated ? channel / 2 : channel, first_row);
  }

  __device__ static void end() {
    if (leads()) ptx::wait_for_stores_to_read();
  }

 private:
  __device__ static bool leads() { return thread() % kGroupThreads == 0; }
  __device__ static int panel() { return warp() % kGroupWarps; }

  __device__ void add_bias(int first_channel, float (&sums)[kRows / 2]) const {
    if (p_.op.bias == nullptr || first_channel >= p_.op.weight.channels) return;
    const float bias[] = {p_.op.bias[first_channel + row_of(0)], p_.op.bias[first_channel + row_of(1)]};
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) sums[i] += bias[lane_row_of(i)];
  }

  // Each takes 16 rows at a time. Half lines have the copy engine's 64-byte swizzle.
  __device__ void write_gated(const float (&sums)[kRows / 2]) const {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += Sums::kCount) {
      const auto gated = [&](int j) { return product::silu(sums[i + j]) * sums[i + j + 2]; };
      const uint32_t words[] = {pack<kType>(gated(0), gated(1)), pack<kType>(gated(4), gated(5))};
      const int row = 2 * i + lane() % kTile;
      ptx::stmatrix_transposed(pointer_to<Piece>(rows_ + row * kLineBytes / 2) + (panel() ^ (row / 2 % 4)),
                               words);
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
  TileOrder<kRows>(p).for_own([&](int first_row, int first_channel) {
    const int channel = first_channel + group * kGroupChannels;
    float totals[kRows / 2] = {};
#pragma unroll 1
    for (int first = 0; first < p.steps; first += p.segment_steps) {
      float sums[kRows / 2] = {};
      ring.template sum<kType>(group, min(p.segment_steps, p.steps - first), sums);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) totals[i] += sums[i];
      if (first == 0) outputs.begin(ring, first_row, channel);
    }
    if constexpr (Weights::kFp8Inputs) {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i)
        totals[i] *= p.op.fp8.scales[min(first_row + row_of_sum(i), p.op.rows - 1)];
    }
    outputs.finish(ring, first_row, channel, totals);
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
    ahead = ring.fetch_ahead(0, p.steps, TileOrder<kRows>(p).first_channel());
  }
  ptx::sync_cluster();
  follow_previous_kernel();

  if (group == kTiledGroups) {
    ptx::give_up_registers<40>();
    if (feeds) {
      TileOrder<kRows>(p).for_own([&](int first_row, int first_channel) {
        ring.fetch(0, p.steps, ahead, first_row, first_channel);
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
