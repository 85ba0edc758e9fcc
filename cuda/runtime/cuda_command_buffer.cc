#include "cuda/runtime/cuda_command_buffer.h"

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/stream_kernels.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

using Command = CommandBuffer::Command;

absl::Status CaptureCommands(Stream& stream,
                             const CommandBuffer::Commands& commands);

absl::Status CaptureConditional(Stream& stream, const Command& command) {
  cudaStream_t native = NativeHandle(stream);
  const bool loops = command.control == Command::kWhile;
  const int count = loops ? 1 : static_cast<int>(command.children.size());
  ASSIGN_OR_RETURN(Frontier frontier, FrontierOf(native));
  cudaGraphConditionalHandle handle = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphConditionalHandleCreate, &handle,
                            frontier.graph, 0, 0));
  const auto decide = [&](Stream& on) -> absl::Status {
    if (loops)
      RETURN_IF_ERROR(CaptureCommands(on, command.children[0]->children));
    const void* const value = command.selector.opaque();
    return command.control == Command::kCaseOfIndex
               ? LaunchFunction(on, ChooseBranchKernel(), {},
                                KernelArgs::Of(handle, value, count))
               : LaunchFunction(on, ChooseByFlagKernel(), {},
                                KernelArgs::Of(handle, value, loops ? 1 : 0,
                                               loops ? 0 : count - 1));
  };
  RETURN_IF_ERROR(decide(stream));

  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  parameters.conditional.handle = handle;
  parameters.conditional.type =
      loops ? cudaGraphCondTypeWhile : cudaGraphCondTypeSwitch;
  parameters.conditional.size = count;
  cudaGraphNode_t node = nullptr;
  ASSIGN_OR_RETURN(frontier, FrontierOf(native));
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphAddNode, &node, frontier.graph,
                            frontier.nodes.data(), nullptr,
                            frontier.nodes.size(), &parameters));
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(
        CaptureInto(parameters.conditional.phGraph_out[i], *stream.parent(),
                    [&](Stream& body) -> absl::Status {
                      RETURN_IF_ERROR(CaptureCommands(
                          body, command.children[loops ? 1 : i]->children));
                      return loops ? decide(body) : absl::OkStatus();
                    }));
  }
  return ContinueAfter(native, {node});
}

absl::Status CaptureCommands(Stream& stream,
                             const CommandBuffer::Commands& commands) {
  std::vector<std::vector<int>> after;
  for (const auto& command : commands) after.push_back(command->dependencies);
  return stream.EnqueueInBranches(after, [&](int i) {
    const Command& command = *commands[i];
    if (command.control != Command::kAlways)
      return CaptureConditional(stream, command);
    return command.work ? command.work(stream)
                        : CaptureCommands(stream, command.children);
  });
}

absl::Status Patch(cudaGraphExec_t instance, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo info = {};
  absl::Status status = CUDA_CALL(cudaGraphExecUpdate, instance, graph, &info);
  if (status.ok() || info.result == cudaGraphExecUpdateError) return status;
  return Invalid("an update cannot change the topology (CUDA's reason is %d)",
                 info.result);
}

}  // namespace

CudaCommandBuffer::~CudaCommandBuffer() {
  const ScopedDevice active(*parent());
  const RelaxedCapture relaxed;
  for (const Version& version : versions_) {
    CUDA_CALL(cudaEventSynchronize, version.launched->handle()).IgnoreError();
  }
  if (instance_ != nullptr) cudaGraphExecDestroy(instance_);
}

absl::Status CudaCommandBuffer::Instantiate(const Commands& commands) {
  const ScopedDevice active(*parent());
  const RelaxedCapture relaxed;
  const auto capture_all = [&](Stream& stream) {
    return CaptureCommands(stream, commands);
  };
  ASSIGN_OR_RETURN(const OwnedCudaGraph graph, Capture(*parent(), capture_all));
  ASSIGN_OR_RETURN(auto launched,
                   CudaEvent::Create(*parent(), /*timed=*/false));
  RETURN_IF_ERROR(instance_ == nullptr ? CUDA_CALL(cudaGraphInstantiate,
                                                   &instance_, graph.get(), 0)
                                       : Patch(instance_, graph.get()));
  std::erase_if(versions_, [](const Version& version) {
    return version.launched->PollForStatus() != Event::Status::kPending;
  });
  versions_.push_back({commands, std::move(launched)});
  return absl::OkStatus();
}

absl::Status CudaCommandBuffer::Launch(Stream& stream,
                                       const Commands& commands) {
  const ScopedDevice active(*parent());
  if (stream.IsCapturing()) {  // CUDA launches no graph there.
    RETURN_IF_ERROR(stream.KeepAlive(std::make_shared<Commands>(commands)));
    return CaptureCommands(stream, commands);
  }
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphLaunch, instance_, NativeHandle(stream)));
  return stream.RecordEvent(versions_.back().launched.get());
}

}  // namespace sednn::gpu
