#include "backend/cuda/hopper/tensor_maps.cuh"

namespace tenon::gpu::hopper {

// The plug-in does not link the driver, so that it loads on machines without one.
Status prepare_tensor_maps(Target& target) {
  return cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &target.encode_tensor_map, 12000,
                                          cudaEnableDefault);
}

Status describe(const Target& target, CUtensorMap& map, const Half* data, bool swizzled,
                std::initializer_list<Dimension> dimensions) {
  constexpr int kMostDimensions = 3;
  cuuint64_t sizes[kMostDimensions] = {};
  cuuint64_t strides[kMostDimensions] = {};
  cuuint32_t box[kMostDimensions] = {};
  const cuuint32_t steps[kMostDimensions] = {1, 1, 1};
  cuuint32_t rank = 0;
  for (const Dimension& dimension : dimensions) {
    sizes[rank] = dimension.size;
    box[rank] = dimension.box;
    strides[rank++] = dimension.bytes;
  }
  const CUtensorMapSwizzle swizzle = !swizzled          ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : box[0] == kDepth ? CU_TENSOR_MAP_SWIZZLE_128B
                                                        : CU_TENSOR_MAP_SWIZZLE_64B;
  const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(target.encode_tensor_map)(
      &map, strides[0] == sizeof(Half) ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64,
      rank, const_cast<Half*>(data), sizes, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? kSuccess : cudaErrorInvalidValue;
}

}  // namespace tenon::gpu::hopper
