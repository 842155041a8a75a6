#pragma once

#include "backend/cuda/hopper/weights.cuh"

namespace tenon::gpu::hopper {

// Sum i of a thread is that of this row, and of this channel of its warp's panel.
__device__ inline int row_of_sum(int i) { return i / 4 * 8 + lane_column() + i % 2; }
__device__ inline int channel_of_sum(int i) { return row_of(lane_row_of(i)); }

// The stages of a product with tiles of kRows rows. One thread fills them, and the warpgroups sum them. With
// kSharesRows, each block of a cluster fetches a share of the rows for all.
template <typename Weights, int kRows, bool kSharesRows>
class ProductRing : public Stages {
 public:
  __device__ ProductRing(const Product& p, uint32_t memory)
      : Stages(memory, p.stage_bytes, p.stages, p.op.timed_out), p_(p) {}

  __device__ void init() const {
    ptx::prefetch_map(p_.weights);
    ptx::prefetch_map(p_.in);
    Stages::init(p_.panels * p_.cluster);
  }

  // No kernel writes weights, so the first need not wait for the kernel before. Returns how many steps have
  // theirs.
  __device__ int fetch_ahead(int first_step, int steps, int first_channel) const {
    const int ahead = min(steps, p_.stages);
    ProductRing ring = *this;
    for (int step = 0; step < ahead; ++step, ring.advance())
      ring.load_weights(first_step + step, first_channel);
    return ahead;
  }

  __device__ void fetch(int first_step, int steps, int ahead, int first_row, int first_channel) {
    for (int step = 0; step < steps; ++step, advance()) {
      if (step >= ahead) {
        wait_until_emptied();
        if (has_given_up()) return;
        load_weights(first_step + step, first_channel);
      }
      load_rows(first_step + step, first_row);
    }
  }

  // Adds one segment's products to `sums`, which begin as zeros.
  template <HalfType kType>
  __device__ void sum(int group, int steps, float (&sums)[kRows / 2]) {
    __builtin_assume(steps > 0);
    uint32_t previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, advance()) {
      wait_until_filled();
      Weights::template multiply<kType>(p_, weights(), group, descriptor_of(stage()), sums, [&] {
        if (step >= Weights::kStepsBehind) release_in_all(Weights::kStepsBehind > 0 ? previous : emptied());
      });
      previous = emptied();
    }
    if constexpr (Weights::kStepsBehind > 0) {
      ptx::wgmma_wait<0>();
      release_in_all(previous);
    }
    ptx::pin(sums);
  }

 private:
  static constexpr int kRowBytes = Weights::kRowLines * kRows * kLineBytes;

  __device__ uint32_t weights() const { return stage() + kRowBytes; }
  __device__ int sharers() const { return kSharesRows ? p_.cluster : 1; }
  __device__ void release_in_all(uint32_t barrier) const { release<kSharesRows>(barrier, sharers()); }

  __device__ void load_weights(int step, int first_channel) const {
    ptx::barrier_expect(filled(), kRowBytes + p_.panels * (p_.code_bytes + p_.header_bytes));
    Weights::load(p_, weights(), filled(), step, first_channel / kTile);
  }

  __device__ void load_rows(int step, int first_row) const {
#pragma unroll
    for (int line = 0; line < Weights::kRowLines; ++line) {
      const uint32_t to = stage() + line * kRows * kLineBytes;
      const int x = (step * Weights::kRowLines + line) * kDepth;
      if (sharers() == 1) {
        ptx::load_box(to, p_.in, filled(), x, first_row);
      } else {
        const int skipped = block_x() % 2 * kRows / 2;
        ptx::multicast_box(to + skipped * kLineBytes, p_.in, filled(), x, first_row + skipped, 0b11);
      }
    }
  }

  const Product& p_;
};

}  // namespace tenon::gpu::hopper
