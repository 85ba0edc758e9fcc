#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

using OwnedCudaGraph =
    std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

// What `work` queues, as a CUDA graph. Nothing runs.
absl::StatusOr<OwnedCudaGraph> Capture(StreamExecutor& executor,
                                       const StreamWork& work);

// Captures all commands, nested ones too, into one flat graph. An update
// captures again, and patches the instance from the new graph.
class CudaCommandBuffer final : public CommandBuffer {
 public:
  using CommandBuffer::CommandBuffer;
  ~CudaCommandBuffer() override;

 private:
  absl::Status Instantiate(const Commands& commands) override;
  absl::Status Launch(Stream& stream, const Commands& commands) override;

  absl::Status WaitForLaunches();

  cudaGraphExec_t instance_ = nullptr;
  // After the latest launch, whose kernels must stay loaded until it ends.
  std::unique_ptr<Event> launched_;
};

}  // namespace sednn::gpu
