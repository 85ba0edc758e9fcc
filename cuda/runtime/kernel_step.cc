#include "cuda/runtime/kernel_step.h"

#include <algorithm>
#include <climits>

#include "support/status.h"

namespace sednn::gpu {
namespace {

class KernelStep final : public Step {
 public:
  KernelStep(std::shared_ptr<const Kernel> kernel, KernelCall call)
      : kernel_(std::move(kernel)), call_(std::move(call)) {}

  int64_t workspace_size() const override { return call_.workspace_size; }
  std::string binary() const override {
    return call_.binary ? *call_.binary : "";
  }
  int kernels_compiled() const override { return call_.was_compiled ? 1 : 0; }
  int batch_capacity() const override { return call_.batch_capacity; }
  std::optional<int64_t> shared_memory_size() const override {
    if (!call_.static_shared_bytes) return std::nullopt;
    return *call_.static_shared_bytes + call_.dimensions.shared_bytes;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    if (call_.copies != kNone && operands[call_.copies] == operands.back())
      return absl::OkStatus();
    ASSIGN_OR_RETURN(const KernelArgs args,
                     call_.arguments(operands, workspace));
    LaunchDimensions dimensions = call_.dimensions;
    if (call_.operands_per_row > 0)
      dimensions.block_rows =
          static_cast<int>(operands.size()) / call_.operands_per_row;
    return stream.LaunchKernel(*kernel_, dimensions, args);
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
  KernelCall call_;
};

class Sequence final : public Step {
 public:
  explicit Sequence(std::vector<std::unique_ptr<Step>> steps)
      : steps_(std::move(steps)) {}

  int64_t workspace_size() const override {
    int64_t size = 0;
    for (const auto& step : steps_)
      size = std::max(size, step->workspace_size());
    return size;
  }

  std::optional<int64_t> shared_memory_size() const override {
    int64_t size = 0;
    for (const auto& step : steps_) {
      const std::optional<int64_t> own = step->shared_memory_size();
      if (!own) return std::nullopt;
      size = std::max(size, *own);
    }
    return size;
  }

  int batch_capacity() const override {
    int capacity = INT_MAX;
    for (const auto& step : steps_)
      capacity = std::min(capacity, step->batch_capacity());
    return capacity;
  }

  int kernels_compiled() const override {
    int count = 0;
    for (const auto& step : steps_) count += step->kernels_compiled();
    return count;
  }

  std::string binary() const override {
    std::string all;
    for (const auto& step : steps_) all += step->binary();
    return all;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    for (const auto& step : steps_)
      RETURN_IF_ERROR(step->Enqueue(stream, operands, workspace));
    return absl::OkStatus();
  }

 private:
  std::vector<std::unique_ptr<Step>> steps_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Step>> MakeKernelStep(StreamExecutor* executor,
                                                     const KernelSpec& kernel,
                                                     KernelCall call) {
  std::shared_ptr<const Kernel> loaded;
  if (executor != nullptr) {
    ASSIGN_OR_RETURN(loaded, executor->LoadKernel(kernel));
  }
  return MakeKernelStep(std::move(loaded), std::move(call));
}

std::unique_ptr<Step> MakeKernelStep(std::shared_ptr<const Kernel> kernel,
                                     KernelCall call) {
  return std::make_unique<KernelStep>(std::move(kernel), std::move(call));
}

std::unique_ptr<Step> MakeSequence(std::vector<std::unique_ptr<Step>> steps) {
  if (steps.size() == 1) return std::move(steps[0]);
  return std::make_unique<Sequence>(std::move(steps));
}

}  // namespace sednn::gpu
