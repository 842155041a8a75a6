#pragma once

#include "backend/cuda/dequantize.cuh"
#include "backend/cuda/hopper/stages.cuh"

// For each way that a matrix is stored: how one step of it reaches shared memory, and from there the tensor
// cores. The weights are wgmma's left operand, a panel for each warp, and the rows its right, so that any
// number of rows from 8 up takes one instruction.
namespace tenon::gpu::hopper {

constexpr int kGroupChannels = kGroupWarps * kTile;
constexpr int kLineSlices = kLineBytes / kSliceBytes;

// What a product's kernel is given. A stage has the lines of its rows, its panels' codes, and their headers.
struct Product {
  CUtensorMap weights;
  CUtensorMap headers;
  CUtensorMap in;
  CUtensorMap out;
  CUtensorMap residual;
  Linear op;
  int panels = 0;   // of a block of threads
  int cluster = 1;  // the blocks that share rows
  int steps = 0;
  int segment_steps = 0;
  int code_bytes = 0;    // of a panel, in a step
  int step_groups = 0;   // how many headers it has there
  int header_bytes = 0;  // and their size
  int stage_bytes = 0;
  int stages = 0;
  uint64_t policy = ptx::kEvictNormal;  // for the weights
};

// Each class has `multiply`, which adds a step's products to a warpgroup's sums, and calls `release` once
// the stage of kStepsBehind steps before has been read.

struct HalfWeights {
  static constexpr bool kFp8Inputs = false;
  static constexpr int kBlocks = 1;
  static constexpr int kRowLines = 1;
  // A step's instructions are issued before those of the step before are waited for.
  static constexpr int kStepsBehind = 1;

  __device__ static void load(const Product& p, uint32_t to, uint32_t barrier, int step, int panel) {
    ptx::load_box_3d(to, p.weights, barrier, 0, step * kTile, panel, p.policy);
  }

  template <HalfType kType, int kCount, typename Release>
  __device__ static void multiply(const Product& /*p*/, uint32_t weights, int group, uint64_t rows,
                                  float (&sums)[kCount], const Release& release) {
    const uint64_t left = descriptor_of(weights + group * kGroupChannels * kLineBytes);
    ptx::pin(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kLineSlices; ++k)
      ptx::wgmma<kType>(sums, further(left, k * kSliceBytes), further(rows, k * kSliceBytes), 1);
    ptx::wgmma_commit();
    ptx::wgmma_wait<kStepsBehind>();
    release();
  }
};

// Codes reach shared memory as they are stored, and each warp takes its panel from there into registers.
struct QuantizedWeights {
  static constexpr int kBlocks = 2;
  static constexpr int kStepsBehind = 0;

  __device__ static void load(const Product& p, uint32_t to, uint32_t barrier, int step, int panel) {
    const Matrix& matrix = p.op.weight;
    ptx::load_box(to, p.weights, barrier, step * p.code_bytes / 8, panel, p.policy);
    ptx::load_box(to + p.panels * p.code_bytes, p.headers, barrier,
                  matrix.header_offset(step * kPairDepth / matrix.codes.group), panel, p.policy);
  }

  __device__ static const Half* own_codes(const Product& p, uint32_t weights) {
    return pointer_to<Half>(weights + warp() * p.code_bytes);
  }
  __device__ static const Half* own_headers(const Product& p, uint32_t weights) {
    return pointer_to<Half>(weights + p.panels * p.code_bytes + warp() * p.header_bytes);
  }
};

// With 16-bit inputs.
struct DecodedWeights : QuantizedWeights {
  static constexpr bool kFp8Inputs = false;
  static constexpr int kRowLines = 2;

  template <HalfType kType, int kCount, typename Release>
  __device__ static void multiply(const Product& p, uint32_t weights, int /*group*/, uint64_t rows,
                                  float (&sums)[kCount], const Release& release) {
    constexpr int kQuantBlocks = kPairDepth / kQuantBlock;
    const int planes = p.op.weight.codes.planes;
    Operand left[kPairDepth / kTile];
    with_decoding(p.op.weight, [&](auto decoding) {
      using How = decltype(decoding);
#pragma unroll
      for (int block = 0; block < kQuantBlocks; ++block) {
        const Half* header = own_headers(p, weights) + block * p.step_groups / kQuantBlocks * planes * kTile;
        decode_tiles<kType, How::kCode, How::kInHalves>(own_codes(p, weights), block * kQuantBlock, header,
                                                        planes, left + block * kBlockTiles);
      }
    });
#pragma unroll
    for (Operand& tile : left) ptx::pin(tile.words);
    ptx::pin(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kPairDepth / kTile; ++k) {
      const int place = k / kLineSlices * 2 * kCount * kLineBytes + k % kLineSlices * kSliceBytes;
      ptx::wgmma<kType>(sums, left[k].words, further(rows, place), 1);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    release();
  }
};

// With FP8 inputs. The tensor cores keep fewer bits of such sums than fp32 has, so they sum only one step.
struct Fp8Weights : QuantizedWeights {
  static constexpr bool kFp8Inputs = true;
  static constexpr int kRowLines = 1;

  template <HalfType kType, int kCount, typename Release>
  __device__ static void multiply(const Product& p, uint32_t weights, int /*group*/, uint64_t rows,
                                  float (&sums)[kCount], const Release& release) {
    float scales[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r)
      scales[r] = Step::read(Code::kFp8, own_headers(p, weights) + row_of(r), p.op.weight.codes.planes).scale;
    Operand left[kLineSlices];
#pragma unroll
    for (int k = 0; k < kLineSlices; ++k) left[k] = load_runs(own_codes(p, weights) + k * kTile * kTile);
    float parts[kCount];
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kLineSlices; ++k)
      ptx::wgmma_e4m3(parts, left[k].words, further(rows, k * kSliceBytes), k);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(parts);
    release();
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = fmaf(parts[i], scales[lane_row_of(i)], sums[i]);
  }
};

}  // namespace tenon::gpu::hopper
