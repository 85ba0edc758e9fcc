// Stream capture, which makes every CUDA graph here.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

using OwnedCudaGraph =
    std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

// While it lives, this thread may allocate, free and unload, which otherwise
// ends any capture of the caller's.
class RelaxedCapture {
 public:
  RelaxedCapture() { Exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { Exchange(); }

 private:
  void Exchange();

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Adds what `work` queues to `graph`. Nothing runs. It may be called during
// another capture.
absl::Status CaptureInto(cudaGraph_t graph, StreamExecutor& executor,
                         const StreamWork& work);
// The same, into a new graph.
absl::StatusOr<OwnedCudaGraph> Capture(StreamExecutor& executor,
                                       const StreamWork& work);

// Where a capture stands.
struct Frontier {
  cudaGraph_t graph = nullptr;
  // What the next work waits for, in an order that is the same in every
  // capture: an update matches edges by position.
  std::vector<cudaGraphNode_t> nodes;
};

absl::StatusOr<Frontier> FrontierOf(cudaStream_t stream);
absl::Status ContinueAfter(cudaStream_t stream,
                           std::vector<cudaGraphNode_t> nodes);

// `Stream::EnqueueInBranches`, during a capture.
absl::Status CaptureBranches(cudaStream_t stream,
                             absl::Span<const std::vector<int>> after,
                             absl::FunctionRef<absl::Status(int)> enqueue);

}  // namespace sednn::gpu
