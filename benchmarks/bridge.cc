// Lets the benchmark run sednn in PyTorch's process, on its tensors and stream,
// so that both can be timed in interleaved rounds. See bridge.py.
#include <map>
#include <string>

#include "absl/time/clock.h"
#include "cuda/runtime/cuda_platform.h"
#include "dnn/dnn_support.h"
#include "dnn/io/text.h"
#include "support/status.h"

namespace sednn {

struct Bridge {
  absl::Status Record(const char* text, void* native_stream,
                      CompileOptions options, std::string_view plan) {
    if (!plan.empty()) {
      ASSIGN_OR_RETURN(options.plan, PlanFromJson(plan));
      options.engines = {options.plan->engine, "kernel"};
    }
    absl::Time last = absl::Now();
    const auto lap = [&](std::string_view stage) {
      const absl::Time now = absl::Now();
      absl::StrAppendFormat(
          &stages, " %s %.3f", stage,
          absl::ToDoubleSeconds(now - std::exchange(last, now)));
    };
    ASSIGN_OR_RETURN(StreamExecutor* const executor,
                     gpu::GetCudaPlatform().ExecutorForDevice(0));
    RETURN_IF_ERROR(executor->DnnStatus());
    lap("libraries");
    ASSIGN_OR_RETURN(stream, executor->WrapStream(native_stream));
    ASSIGN_OR_RETURN(const Graph graph, ParseGraph(text));
    std::vector<DeviceAddressBase> weights;
    std::vector<DeviceAddressBase> operands;
    for (const Port& port : graph.ports()) {
      (port.role == Role::kWeight ? weights : operands)
          .push_back(tensors[port.name]);
    }
    ASSIGN_OR_RETURN(Executable executable,
                     executor->AsDnn()->Compile(graph, options));
    lap("compile");
    ASSIGN_OR_RETURN(executable, executable.Bind(*stream, weights));
    lap("bind");
    ASSIGN_OR_RETURN(workspace,
                     ExecutorAllocator(*executor)(executable.workspace_size()));
    ASSIGN_OR_RETURN(
        commands, executor->CreateCommandBuffer(CommandBuffer::Mode::kPrimary));
    RETURN_IF_ERROR(
        executable.Record(*commands, operands, workspace.address()).status());
    message = executable.Explain();
    candidates_timed = executable.candidates_timed();
    RETURN_IF_ERROR(commands->Finalize());
    lap("record");
    return absl::OkStatus();
  }

  bool Report(const absl::Status& status) {
    if (!status.ok()) message = status.ToString();
    return status.ok();
  }

  std::map<std::string, DeviceAddressBase> tensors;
  std::string message;  // The last error, or else the explanation.
  std::string stages;   // With their seconds.
  int candidates_timed = 0;
  std::unique_ptr<Stream> stream;
  DeviceBuffer workspace;
  std::unique_ptr<CommandBuffer> commands;
};

extern "C" {

Bridge* BridgeCreate() { return new Bridge; }
void BridgeDestroy(Bridge* bridge) { delete bridge; }
const char* BridgeMessage(Bridge* bridge) { return bridge->message.c_str(); }

const char* BridgeStages(Bridge* bridge) { return bridge->stages.c_str(); }

void BridgeAddTensor(Bridge* bridge, const char* name, void* data,
                     size_t size) {
  bridge->tensors[name] = DeviceAddressBase(data, size);
}

int BridgeCandidatesTimed(Bridge* bridge) { return bridge->candidates_timed; }

bool BridgeRecord(Bridge* bridge, const char* graph, void* stream, int tuning,
                  const char* cache, bool allow_tf32, bool dynamic_shapes,
                  const char* plan) {
  return bridge->Report(bridge->Record(graph, stream,
                                       {.tuning = static_cast<Tuning>(tuning),
                                        .allow_tf32 = allow_tf32,
                                        .cache_directory = cache,
                                        .dynamic_shapes = dynamic_shapes},
                                       plan));
}

bool BridgeReplay(Bridge* bridge) {
  return bridge->Report(bridge->commands->Submit(*bridge->stream));
}

}  // extern "C"
}  // namespace sednn
