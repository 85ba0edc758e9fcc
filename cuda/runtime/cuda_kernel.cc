#include "cuda/runtime/cuda_kernel.h"

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/driver.h"
#include "support/status.h"

namespace sednn::gpu {

absl::Status CudaKernel::Find(const KernelSpec& spec) {
  if (const auto* linked = std::get_if<LinkedCode>(&spec))
    return CUDA_CALL(cudaGetKernel, &handle_, linked->function);
  const auto* code = std::get_if<DeviceCode>(&spec);
  if (code == nullptr) return Invalid("a GPU runs only device code");
  RETURN_IF_ERROR(CUDA_CALL(cudaLibraryLoadData, &library_, code->image.c_str(),
                            nullptr, nullptr, 0, nullptr, nullptr, 0));
  return CUDA_CALL(cudaLibraryGetKernel, &handle_, library_,
                   code->entry.c_str());
}

absl::StatusOr<std::shared_ptr<const Kernel>> CudaKernel::Load(
    const StreamExecutor& executor, const KernelSpec& spec) {
  const ScopedDevice active(executor);
  auto kernel = std::make_shared<CudaKernel>(&executor);
  RETURN_IF_ERROR(kernel->Find(spec));
  cudaFuncAttributes attributes = {};
  RETURN_IF_ERROR(
      CUDA_CALL(cudaFuncGetAttributes, &attributes, kernel->handle_));
  const auto most =
      static_cast<int>(executor.GetDeviceDescription().shared_memory_per_block -
                       attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes != most) {
    RETURN_IF_ERROR(CUDA_CALL(cudaKernelSetAttributeForDevice, kernel->handle_,
                              cudaFuncAttributeMaxDynamicSharedMemorySize, most,
                              executor.device_ordinal()));
  }
  return kernel;
}

CudaKernel::~CudaKernel() {
  if (library_ == nullptr) return;
  const ScopedDevice active(*parent());
  const RelaxedCapture relaxed;
  cudaLibraryUnload(library_);
}

}  // namespace sednn::gpu
