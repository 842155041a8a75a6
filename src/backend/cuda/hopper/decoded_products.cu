#include "backend/cuda/hopper/product_kernels.cuh"

namespace tenon::gpu::hopper {

// The decoded weights take the registers that larger tiles would need.
ProductFamily decoded_products() { return family_of<DecodedWeights, 128>(); }

}  // namespace tenon::gpu::hopper
