#include "cuda/kernels/launch.h"

#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu {

int64_t SharedBytesFor(int blocks, const DeviceDescription& device) {
  constexpr int64_t kOfDriver = 1024;
  constexpr int64_t kStatic = 1024;  // At most, in a kernel with a ring.
  return (device.shared_memory_per_block + kOfDriver) / blocks - kOfDriver -
         kStatic;
}

absl::Status Launch::Load(const StreamExecutor& executor) const {
  const ScopedDevice active(executor);
  cudaFuncAttributes attributes = {};
  RETURN_IF_ERROR(CUDA_CALL(cudaFuncGetAttributes, &attributes, kernel));
  const int64_t most = SharedBytesFor(1, executor.GetDeviceDescription());
  if (shared_bytes == 0 || attributes.maxDynamicSharedSizeBytes == most)
    return absl::OkStatus();
  return CUDA_CALL(cudaFuncSetAttribute, kernel,
                   cudaFuncAttributeMaxDynamicSharedMemorySize,
                   static_cast<int>(most));
}

absl::Status Launch::Enqueue(Stream& stream, void* arguments) const {
  const ScopedDevice active(*stream.parent());
  cudaLaunchAttribute attribute = {};
  if (cluster > 1) {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  } else if (cooperative) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else if (overlaps) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config = {dim3(blocks),
                                     dim3(threads / thread_rows, thread_rows),
                                     static_cast<size_t>(shared_bytes),
                                     NativeHandle(stream),
                                     &attribute,
                                     attribute.id != cudaLaunchAttributeIgnore};
  return CUDA_CALL(cudaLaunchKernelExC, &config, kernel, &arguments);
}

}  // namespace sednn::gpu
