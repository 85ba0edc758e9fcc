#include "cuda/runtime/tensor_map.h"

#include <cuda.h>

#include <bit>

#include "absl/strings/str_join.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/library.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

struct TensorMapApi {
  Library library{"libcuda.so.1", SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(cuTensorMapEncodeTiled);
};

CUtensorMapDataType TypeOf(int bytes) {
  return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
         : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                      : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle SwizzleOf(int bytes) {
  return bytes == 32    ? CU_TENSOR_MAP_SWIZZLE_32B
         : bytes == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
         : bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                        : CU_TENSOR_MAP_SWIZZLE_NONE;
}

}  // namespace

absl::StatusOr<TensorMap> EncodeTensorMap(const StreamExecutor& executor,
                                          const TensorMapLayout& layout,
                                          void* address) {
  ASSIGN_OR_RETURN(const TensorMapApi* const api, Import<TensorMapApi>());
  const ScopedDevice active(executor);
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  CUtensorMap map = {};
  const CUresult result = api->cuTensorMapEncodeTiled(
      &map, TypeOf(layout.element_bytes), layout.dims.size(), address,
      layout.dims.data(), layout.strides.data(), layout.box.data(),
      kEveryElement, CU_TENSOR_MAP_INTERLEAVE_NONE,
      SwizzleOf(layout.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return std::bit_cast<TensorMap>(map);
  return absl::InternalError(absl::StrFormat(
      "cuTensorMapEncodeTiled: error %d, for boxes [%s] of a tensor [%s] at %p",
      result, absl::StrJoin(layout.box, ","), absl::StrJoin(layout.dims, ","),
      address));
}

}  // namespace sednn::gpu
