// The driver's one call, with the requirements that its header lists.

#include "tensor_map.h"

#include <cstring>
#include <string_view>

#include "layouts.h"
#include "machine.h"

namespace tenon::emulation {
namespace {

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

bool is_aligned(const void* address, size_t unit) { return reinterpret_cast<uintptr_t>(address) % unit == 0; }

uint32_t bytes_of(CUtensorMapDataType type) { return type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 1 << type; }

CUresult encode_tiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave /*interleave*/,
                      CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                      CUtensorMapFloatOOBfill fill) {
  if (capability() != 90) return CUDA_ERROR_NOT_SUPPORTED;
  if (map == nullptr || !is_aligned(map, 64) || data == nullptr || !is_aligned(data, 16) || rank == 0 ||
      rank > 5 || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (rank > kMostDimensions) die("tensor maps of %u dimensions are not emulated", rank);
  TensorMap tensor{.data = static_cast<std::byte*>(data),
                   .rank = rank,
                   .element_bytes = bytes_of(type),
                   .span = kPieceBytes << swizzle};
  for (size_t i = 0; i < rank; ++i) {
    if (sizes[i] == 0 || sizes[i] > uint64_t{1} << 32 || box[i] == 0 || box[i] > 256 || steps[i] == 0 ||
        steps[i] > 8) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    // A stride includes all of the dimension before it.
    if (i > 0 && (strides[i - 1] % 16 != 0 || strides[i - 1] >= uint64_t{1} << 40 ||
                  strides[i - 1] / sizes[i - 1] < static_cast<uint64_t>(tensor.strides[i - 1]))) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (i > 0 && steps[i] != 1) die("boxes that skip elements are not emulated");
    tensor.sizes[i] = static_cast<int64_t>(sizes[i]);
    tensor.strides[i] = static_cast<int64_t>(i == 0 ? tensor.element_bytes : strides[i - 1]);
    tensor.box[i] = box[i];
  }
  if (tensor.row_bytes() % kPieceBytes != 0) return CUDA_ERROR_INVALID_VALUE;
  if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
    if (tensor.row_bytes() > tensor.span) return CUDA_ERROR_INVALID_VALUE;
    if (tensor.row_bytes() < tensor.span) die("boxes that are narrower than their swizzle are not emulated");
  }
  *map = {};
  std::memcpy(map->opaque, &tensor, sizeof tensor);
  return CUDA_SUCCESS;
}

static_assert(std::is_same_v<decltype(encode_tiled), decltype(cuTensorMapEncodeTiled)>);

}  // namespace

TensorMap decode(const CUtensorMap& map) {
  TensorMap tensor;
  std::memcpy(static_cast<void*>(&tensor), map.opaque, sizeof tensor);
  if (tensor.signature != TensorMap::kSignature) die("a tensor map was never encoded");
  return tensor;
}

}  // namespace tenon::emulation

using namespace tenon::emulation;

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  return call([&](Machine&) {
    require(version <= CUDART_VERSION, cudaErrorInvalidValue);
    const cudaDriverEntryPointQueryResult found = std::string_view(name) != "cuTensorMapEncodeTiled"
                                                      ? cudaDriverEntryPointSymbolNotFound
                                                  : version < 12000 ? cudaDriverEntryPointVersionNotSufficent
                                                                    : cudaDriverEntryPointSuccess;
    // That a name is unknown is no error.
    *function = found == cudaDriverEntryPointSuccess ? reinterpret_cast<void*>(encode_tiled) : nullptr;
    if (result != nullptr) *result = found;
  });
}
