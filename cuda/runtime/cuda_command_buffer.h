#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "cuda/runtime/cuda_stream.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

// Captures all commands, nested ones too, into one graph, which is flat but for
// the bodies of conditionals. An update captures again, and patches the
// instance from the new graph.
class CudaCommandBuffer final : public CommandBuffer {
 public:
  using CommandBuffer::CommandBuffer;
  // Waits for launches that are still running.
  ~CudaCommandBuffer() override;

 private:
  absl::Status Instantiate(const Commands& commands) override;
  absl::Status Launch(Stream& stream, const Commands& commands) override;

  // The kernels of a launch must stay loaded until it ends, updates or not.
  struct Version {
    Commands commands;
    std::unique_ptr<CudaEvent> launched;  // After its latest launch.
  };

  cudaGraphExec_t instance_ = nullptr;
  std::vector<Version> versions_;  // The last is that of the instance.
};

}  // namespace sednn::gpu
