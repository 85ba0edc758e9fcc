#include "cuda/runtime/cuda_command_buffer.h"

#include <set>

#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// The graph nodes that later work waits for, in an order that is the same in
// every capture: an update matches edges by position.
using Frontier = std::vector<cudaGraphNode_t>;

void Merge(const Frontier& from, Frontier& into) {
  for (cudaGraphNode_t node : from) {
    if (std::ranges::count(into, node) == 0) into.push_back(node);
  }
}

absl::StatusOr<Frontier> CaptureWork(Stream& stream, const StreamWork& work,
                                     Frontier after) {
  cudaStream_t native = NativeHandle(stream);
  RETURN_IF_ERROR(CUDA_CALL(cudaStreamUpdateCaptureDependencies, native,
                            after.data(), nullptr, after.size(),
                            cudaStreamSetCaptureDependencies));
  RETURN_IF_ERROR(work(stream));
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* last = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaStreamGetCaptureInfo, native, &status, nullptr,
                            nullptr, &last, &edges, &count));
  return Frontier(last, last + count);
}

absl::StatusOr<Frontier> CaptureCommands(
    Stream& stream, const CommandBuffer::Commands& commands,
    const Frontier& start) {
  if (commands.empty()) return start;
  std::vector<Frontier> ends;
  std::set<int> awaited;
  for (const auto& command : commands) {
    Frontier after = command->dependencies.empty() ? start : Frontier();
    for (const int dependency : command->dependencies) {
      Merge(ends[dependency], after);
      awaited.insert(dependency);
    }
    ASSIGN_OR_RETURN(Frontier end,
                     command->work
                         ? CaptureWork(stream, command->work, after)
                         : CaptureCommands(stream, command->children, after));
    ends.push_back(std::move(end));
  }
  Frontier all;
  for (int i = 0; i < std::ssize(ends); ++i) {
    if (!awaited.contains(i)) Merge(ends[i], all);
  }
  return all;
}

absl::Status Patch(cudaGraphExec_t instance, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo info = {};
  absl::Status status = CUDA_CALL(cudaGraphExecUpdate, instance, graph, &info);
  if (status.ok() || info.result == cudaGraphExecUpdateError) return status;
  return Invalid("an update cannot change the topology (CUDA's reason is %d)",
                 info.result);
}

}  // namespace

absl::StatusOr<OwnedCudaGraph> Capture(StreamExecutor& executor,
                                       const StreamWork& work) {
  const ScopedDevice active(executor);
  ASSIGN_OR_RETURN(const auto stream, executor.CreateStream());
  RETURN_IF_ERROR(CUDA_CALL(cudaStreamBeginCapture, NativeHandle(*stream),
                            cudaStreamCaptureModeThreadLocal));
  absl::Status status = work(*stream);
  cudaGraph_t graph = nullptr;
  status.Update(CUDA_CALL(cudaStreamEndCapture, NativeHandle(*stream), &graph));
  OwnedCudaGraph owned(graph, cudaGraphDestroy);
  RETURN_IF_ERROR(status);
  return owned;
}

CudaCommandBuffer::~CudaCommandBuffer() {
  for (const Version& version : versions_) {
    CUDA_CALL(cudaEventSynchronize, version.launched->handle()).IgnoreError();
  }
  if (instance_ != nullptr) cudaGraphExecDestroy(instance_);
}

absl::Status CudaCommandBuffer::Instantiate(const Commands& commands) {
  const ScopedDevice active(*parent());
  const auto capture_all = [&](Stream& stream) -> absl::Status {
    ASSIGN_OR_RETURN(Frontier ends, CaptureCommands(stream, commands, {}));
    // A capture must end with all its branches joined.
    const auto nothing = [](Stream&) { return absl::OkStatus(); };
    return CaptureWork(stream, nothing, std::move(ends)).status();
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

absl::Status CudaCommandBuffer::Launch(Stream& stream, const Commands&) {
  const ScopedDevice active(*parent());
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphLaunch, instance_, NativeHandle(stream)));
  return stream.RecordEvent(versions_.back().launched.get());
}

}  // namespace sednn::gpu
