#include "cuda/runtime/cuda_platform.h"
#include "tests/harness/forwarding_engine.h"
#include "tests/harness/harness.h"
#include "tests/harness/late_inputs.h"

namespace sednn {

StreamExecutor* TestExecutor() {
  Platform& platform = gpu::GetCudaPlatform();
  if (platform.VisibleDeviceCount() == 0) return nullptr;
  return platform.ExecutorForDevice(0).value();
}

const Target& ConformanceTarget() {
  static const Target* const target = new Target(WithWrappedEngines(
      TestExecutor()->AsDnn()->target(), [](const Engine& engine) {
        return WithLateInputs(engine, *TestExecutor());
      }));
  return *target;
}

}  // namespace sednn
