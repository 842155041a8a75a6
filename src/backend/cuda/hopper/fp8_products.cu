#include "backend/cuda/hopper/product_kernels.cuh"

namespace tenon::gpu::hopper {

// A step's sums take the registers that larger tiles would need.
ProductFamily fp8_products() { return family_of<Fp8Weights, 128>(); }

}  // namespace tenon::gpu::hopper
