#pragma once

#include <span>

#include "backend/cuda/hopper/split_product.cuh"
#include "backend/cuda/hopper/tiled_product.cuh"

// The products that are compiled, in a file for each kind of weights.
namespace tenon::gpu::hopper {

struct ProductKernel {
  void (*for_type[2])(Product);
  bool tiled;
  int rows;
};

struct ProductFamily {
  int blocks;  // of weights, in a step
  int row_lines;
  std::span<const ProductKernel> kernels;
};

template <typename Weights, int kRows>
constexpr ProductKernel kSplit{{split_product<HalfType::kF16, Weights, kRows>,
                                split_product<product::kOtherType<Weights>, Weights, kRows>},
                               false,
                               kRows};

template <typename Weights, int kRows>
constexpr ProductKernel kTiled{
    {tiled_product<HalfType::kF16, Weights, kRows>, tiled_product<HalfType::kBF16, Weights, kRows>},
    true,
    kRows};

template <typename Weights, int... kTiledRows>
ProductFamily family_of() {
  static constexpr ProductKernel kKernels[] = {kSplit<Weights, 8>,   kSplit<Weights, 16>,
                                               kSplit<Weights, 32>,  kSplit<Weights, 64>,
                                               kSplit<Weights, 128>, kTiled<Weights, kTiledRows>...};
  return {Weights::kBlocks, Weights::kRowLines, kKernels};
}

ProductFamily half_products();
ProductFamily decoded_products();
ProductFamily fp8_products();

}  // namespace tenon::gpu::hopper
