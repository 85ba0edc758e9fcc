#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "cuda/cudnn/backend/context.h"
#include "cuda/cudnn/backend/operation_graph.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu::cudnn {

// The kernels that cuDNN has compiled for one plan of one topology, which serve
// other sizes too.
struct SharedKernels {
  std::string hash;  // Of the topology and the plan.
  std::mutex mutex;  // Held while a plan is built with `cache`.
  KernelCacheDesc cache;
};

// Runs an execution plan of cuDNN's graph API.
class GraphStep final : public Step {
 public:
  // If `fenced`, it starts only when the stream's earlier work has ended.
  GraphStep(std::shared_ptr<Context> context, const OperationGraph& graph,
            bool fenced);

  // Compiles, unless `binary` ends in a saved plan of the same lowering or
  // `shared`, which may be null, has the kernels.
  absl::Status Build(const ConfigDesc& config, bool generated,
                     std::string_view binary, cudnnHandle_t handle,
                     SharedKernels* shared);

  int64_t workspace_size() const override {
    return scratch_size_ + workspace_size_;
  }
  std::optional<int64_t> shared_memory_size() const override {
    return shared_memory_size_;
  }
  std::string binary() const override;
  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override;

 private:
  absl::Status CompileWithoutDevice(const ConfigDesc& config);

  std::shared_ptr<Context> context_;
  bool fenced_;
  std::vector<Binding> bindings_;
  std::vector<int64_t> uids_;
  std::string fingerprint_;
  int64_t scratch_size_;
  mutable std::mutex mutex_;  // Two threads must not be in one plan at once.
  // Of the last launch. A pack holds addresses, not what lies there.
  mutable std::vector<void*> pointers_;
  mutable void* packed_workspace_ = nullptr;
  mutable std::optional<PackDesc> pack_;
  PlanDesc plan_;
  int64_t workspace_size_ = 0;
  std::optional<int64_t> shared_memory_size_;
  bool worth_saving_ = false;
  std::string saved_kernels_;
};

}  // namespace sednn::gpu::cudnn
