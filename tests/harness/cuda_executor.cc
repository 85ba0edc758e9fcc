#include "cuda/runtime/cuda_platform.h"
#include "tests/harness/harness.h"
#include "tests/harness/late_inputs.h"

namespace sednn {

StreamExecutor* TestExecutor() {
  Platform& platform = gpu::GetCudaPlatform();
  if (platform.VisibleDeviceCount() == 0) return nullptr;
  return platform.ExecutorForDevice(0).value();
}

const Target& ConformanceTarget() {
  static const Target* const target = [] {
    const Target& real = TestExecutor()->AsDnn()->target();
    auto* late = new Target{real.device, real.executor, real.key};
    late->rewrites = real.rewrites;
    for (const auto& engine : real.engines)
      late->engines.push_back(WithLateInputs(*engine, *real.executor));
    return late;
  }();
  return *target;
}

}  // namespace sednn
