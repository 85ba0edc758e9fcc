#include "cuda/runtime/capture.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

void Merge(const Nodes& from, Nodes& into) {
  for (cudaGraphNode_t node : from) {
    if (std::ranges::count(into, node) == 0) into.push_back(node);
  }
}

// A new graph, unless `into` is one. The stream is not one of the executor's:
// those wait when they end, which would spoil an outer capture.
absl::Status CaptureOnNewStream(StreamExecutor& executor,
                                const StreamWork& work, cudaGraph_t& into) {
  constexpr auto kMode = cudaStreamCaptureModeThreadLocal;
  const ScopedDevice active(executor);
  cudaStream_t native = nullptr;
  RETURN_IF_ERROR(
      CUDA_CALL(cudaStreamCreateWithFlags, &native, cudaStreamNonBlocking));
  const absl::Cleanup destroy = [&] { cudaStreamDestroy(native); };
  RETURN_IF_ERROR(into == nullptr
                      ? CUDA_CALL(cudaStreamBeginCapture, native, kMode)
                      : CUDA_CALL(cudaStreamBeginCaptureToGraph, native, into,
                                  nullptr, nullptr, 0, kMode));
  CudaStream stream(&executor, native, /*owned=*/false);
  absl::Status status = work(stream);
  status.Update(CUDA_CALL(cudaStreamEndCapture, native, &into));
  return status;
}

}  // namespace

void RelaxedCapture::Exchange() {
  CUDA_CALL(cudaThreadExchangeStreamCaptureMode, &mode_).IgnoreError();
}

absl::Status CaptureInto(cudaGraph_t graph, StreamExecutor& executor,
                         const StreamWork& work) {
  return CaptureOnNewStream(executor, work, graph);
}

absl::StatusOr<OwnedCudaGraph> Capture(StreamExecutor& executor,
                                       const StreamWork& work) {
  cudaGraph_t graph = nullptr;
  const absl::Status status = CaptureOnNewStream(executor, work, graph);
  OwnedCudaGraph owned(graph, cudaGraphDestroy);
  RETURN_IF_ERROR(status);
  return owned;
}

absl::StatusOr<Frontier> FrontierOf(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* last = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaStreamGetCaptureInfo, stream, &status, nullptr,
                            &graph, &last, &edges, &count));
  return Frontier{graph, {last, last + count}};
}

absl::Status ContinueAfter(cudaStream_t stream, Nodes nodes) {
  return CUDA_CALL(cudaStreamUpdateCaptureDependencies, stream, nodes.data(),
                   nullptr, nodes.size(), cudaStreamSetCaptureDependencies);
}

absl::Status CaptureBranches(cudaStream_t stream,
                             absl::Span<const std::vector<int>> after,
                             absl::FunctionRef<absl::Status(int)> enqueue) {
  if (after.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Frontier start, FrontierOf(stream));
  std::vector<Nodes> ends;
  std::vector<bool> awaited(after.size());
  for (int i = 0; i < std::ssize(after); ++i) {
    Nodes nodes = after[i].empty() ? start.nodes : Nodes();
    for (const int earlier : after[i]) {
      Merge(ends[earlier], nodes);
      awaited[earlier] = true;
    }
    RETURN_IF_ERROR(ContinueAfter(stream, std::move(nodes)));
    RETURN_IF_ERROR(enqueue(i));
    ASSIGN_OR_RETURN(Frontier end, FrontierOf(stream));
    ends.push_back(std::move(end.nodes));
  }
  Nodes all;
  for (size_t i = 0; i < ends.size(); ++i) {
    if (!awaited[i]) Merge(ends[i], all);
  }
  return ContinueAfter(stream, std::move(all));
}

}  // namespace sednn::gpu
