#include "stream_executor/host/host_platform.h"
#include "tests/harness/harness.h"

namespace sednn {

StreamExecutor* TestExecutor() {
  return host::GetHostPlatform().ExecutorForDevice(0).value();
}

const Target& ConformanceTarget() { return TestExecutor()->AsDnn()->target(); }

}  // namespace sednn
