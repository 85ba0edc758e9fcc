#include "cuda/runtime/cuda_platform.h"
#include "tests/harness/harness.h"

namespace sednn {

StreamExecutor* TestExecutor() {
  Platform& platform = gpu::GetCudaPlatform();
  if (platform.VisibleDeviceCount() == 0) return nullptr;
  return platform.ExecutorForDevice(0).value();
}

}  // namespace sednn
