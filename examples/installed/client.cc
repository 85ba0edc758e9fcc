// A client of the installed library: it sums rows of any length, on the CPU.
#include <iostream>
#include <vector>

#include "sednn/dnn/dnn_support.h"
#include "sednn/dnn/ops/ops.h"
#include "sednn/stream_executor/host/host_platform.h"
#include "sednn/support/status_macros.h"

namespace {

using namespace sednn;

absl::StatusOr<float> SumOfSquares(std::vector<float> x) {
  GraphBuilder b;
  const Value row = b.SizedInput("x", kF32, {b.AddSize({"length", 0, 1000})});
  b.Output("sum", ReduceSum(row * row, {.axes = {0}}));
  SEDNN_ASSIGN_OR_RETURN(const Graph graph, std::move(b).Build());

  SEDNN_ASSIGN_OR_RETURN(StreamExecutor* const cpu,
                         host::GetHostPlatform().ExecutorForDevice(0));
  SEDNN_RETURN_IF_ERROR(cpu->DnnStatus());
  SEDNN_ASSIGN_OR_RETURN(const Executable sized,
                         cpu->AsDnn()->Compile(graph, {.alignment = 4}));
  SEDNN_ASSIGN_OR_RETURN(const Executable executable,
                         sized.At({{"length", std::ssize(x)}}));

  OwningScratchAllocator scratch(*cpu);
  SEDNN_ASSIGN_OR_RETURN(const auto workspace,
                         scratch.AllocateBytes(executable.workspace_size()));
  SEDNN_ASSIGN_OR_RETURN(const auto stream, cpu->CreateStream());
  float sum = 0;
  SEDNN_RETURN_IF_ERROR(
      executable.Run(*stream,
                     {DeviceAddressBase(x.data(), x.size() * sizeof(float)),
                      DeviceAddressBase(&sum, sizeof(sum))},
                     workspace));
  SEDNN_RETURN_IF_ERROR(stream->BlockHostUntilDone());
  return sum;
}

}  // namespace

int main() {
  const absl::StatusOr<float> sum = SumOfSquares({1, 2, 3});
  if (!sum.ok()) {
    std::cerr << sum.status() << "\n";
    return 1;
  }
  std::cout << *sum << "\n";
}
