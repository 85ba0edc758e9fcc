#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

class CudaKernel final : public Kernel {
 public:
  // Loads it at once, so that no launch waits for that, and lets it take all
  // the shared memory that a block can have.
  static absl::StatusOr<std::shared_ptr<const Kernel>> Load(
      const StreamExecutor& executor, const KernelSpec& spec);
  using Kernel::Kernel;
  ~CudaKernel() override;

  cudaKernel_t handle() const { return handle_; }

 private:
  absl::Status Find(const KernelSpec& spec);

  cudaLibrary_t library_ = nullptr;  // Null for linked code.
  cudaKernel_t handle_ = nullptr;
};

}  // namespace sednn::gpu
