#include "cuda/runtime/launch.h"

#include "absl/container/inlined_vector.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"

namespace sednn::gpu {

absl::Status LaunchFunction(Stream& stream, const void* function,
                            const LaunchDimensions& dimensions,
                            const KernelArgs& args) {
  const ScopedDevice active(*stream.parent());
  absl::InlinedVector<cudaLaunchAttribute, 3> attributes;
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    return attributes.emplace_back(cudaLaunchAttribute{.id = id}).val;
  };
  if (dimensions.cluster > 1) {
    add(cudaLaunchAttributeClusterDimension).clusterDim = {
        static_cast<unsigned>(dimensions.cluster), 1, 1};
  }
  if (dimensions.cooperative)
    add(cudaLaunchAttributeCooperative).cooperative = 1;
  if (dimensions.overlaps &&
      HasClusters(stream.parent()->GetDeviceDescription())) {
    add(cudaLaunchAttributeProgrammaticStreamSerialization)
        .programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config = {
      dim3(dimensions.blocks, dimensions.block_rows),
      dim3(dimensions.threads_per_block / dimensions.thread_rows,
           dimensions.thread_rows),
      static_cast<size_t>(dimensions.shared_bytes),
      NativeHandle(stream),
      attributes.data(),
      static_cast<unsigned>(attributes.size())};
  absl::InlinedVector<void*, 16> addresses(args.size());
  for (size_t i = 0; i < args.size(); ++i)
    addresses[i] = const_cast<void*>(args.address(i));
  return CUDA_CALL(cudaLaunchKernelExC, &config, function, addresses.data());
}

int64_t SharedBytesFor(int blocks, const DeviceDescription& device) {
  constexpr int64_t kOfDriver = 1024;
  constexpr int64_t kStatic = 1024;
  return (device.shared_memory_per_block + kOfDriver) / blocks - kOfDriver -
         kStatic;
}

}  // namespace sednn::gpu
