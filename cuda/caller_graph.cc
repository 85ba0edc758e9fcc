// Recording into a caller's own CUDA graph.
#include "cuda/cuda_dnn.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/graph_references.h"
#include "support/status.h"

namespace sednn::gpu {

absl::Status CudnnSupport::RecordInto(void* native_graph,
                                      const StreamWork& work,
                                      bool do_update) const {
  if (native_graph == nullptr) return Invalid("the CUDA graph is null");
  auto* const graph = static_cast<cudaGraph_t>(native_graph);
  const ScopedDevice active(*parent_);
  size_t count = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphGetNodes, graph, nullptr, &count));
  if (count != (do_update ? 1 : 0)) {
    return Invalid("the CUDA graph must be %s, but has %d nodes",
                   do_update ? "one that this call filled" : "empty", count);
  }

  ASSIGN_OR_RETURN(const OwnedCudaGraph steps, Capture(*parent_, work));
  RETURN_IF_ERROR(
      AddReference(steps.get(), std::make_shared<StreamWork>(work)));
  cudaGraphNode_t node = nullptr;
  if (do_update) {
    RETURN_IF_ERROR(CUDA_CALL(cudaGraphGetNodes, graph, &node, &count));
    RETURN_IF_ERROR(CUDA_CALL(cudaGraphDestroyNode, node));
  }
  return CUDA_CALL(cudaGraphAddChildGraphNode, &node, graph, nullptr, 0,
                   steps.get());
}

}  // namespace sednn::gpu
