#include "backend/cuda/hopper/product_kernels.cuh"

namespace tenon::gpu::hopper {

// A thread holds a segment's sums and the totals, which limits a tile to 192 rows.
ProductFamily half_products() { return family_of<HalfWeights, 128, 192>(); }

}  // namespace tenon::gpu::hopper
