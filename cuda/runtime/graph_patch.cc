#include "cuda/runtime/graph_patch.h"

#include <cuda.h>

#include <algorithm>
#include <vector>

#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/library.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// The runtime's forms fail on a kernel that a library launched by the driver.
struct KernelNodeApi {
  Library library{"libcuda.so.1", SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(cuGraphKernelNodeGetParams_v2);
  SEDNN_IMPORT(cuGraphKernelNodeSetParams_v2);
};

struct GraphNode {
  cudaGraphNode_t handle = nullptr;
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  CUDA_KERNEL_NODE_PARAMS kernel = {};
};

absl::Status StatusOfKernelNode(CUresult result) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("error ", result, " with a kernel of a CUDA graph"));
}

absl::StatusOr<std::vector<GraphNode>> NodesOf(const KernelNodeApi& api,
                                               cudaGraph_t graph) {
  size_t count = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphGetNodes, graph, nullptr, &count));
  std::vector<cudaGraphNode_t> handles(count);
  if (count > 0)
    RETURN_IF_ERROR(
        CUDA_CALL(cudaGraphGetNodes, graph, handles.data(), &count));
  std::vector<GraphNode> nodes;
  for (cudaGraphNode_t handle : handles) {
    GraphNode& node = nodes.emplace_back(GraphNode{handle});
    RETURN_IF_ERROR(CUDA_CALL(cudaGraphNodeGetType, handle, &node.type));
    if (node.type == cudaGraphNodeTypeKernel) {
      RETURN_IF_ERROR(StatusOfKernelNode(
          api.cuGraphKernelNodeGetParams_v2(handle, &node.kernel)));
    }
  }
  return nodes;
}

bool AreAlike(const GraphNode& a, const GraphNode& b) {
  return a.type == b.type && a.kernel.func == b.kernel.func &&
         a.kernel.kern == b.kernel.kern &&
         (a.type == cudaGraphNodeTypeKernel ||
          a.type == cudaGraphNodeTypeMemset);
}

}  // namespace

absl::StatusOr<bool> PatchNodes(cudaGraph_t graph, cudaGraph_t latest) {
  ASSIGN_OR_RETURN(const KernelNodeApi* const api, Import<KernelNodeApi>());
  ASSIGN_OR_RETURN(const auto own, NodesOf(*api, graph));
  ASSIGN_OR_RETURN(const auto wanted, NodesOf(*api, latest));
  if (!std::ranges::equal(own, wanted, AreAlike)) return false;
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i].type == cudaGraphNodeTypeKernel) {
      RETURN_IF_ERROR(StatusOfKernelNode(api->cuGraphKernelNodeSetParams_v2(
          own[i].handle, &wanted[i].kernel)));
      continue;
    }
    cudaMemsetParams fill = {};
    RETURN_IF_ERROR(
        CUDA_CALL(cudaGraphMemsetNodeGetParams, wanted[i].handle, &fill));
    RETURN_IF_ERROR(
        CUDA_CALL(cudaGraphMemsetNodeSetParams, own[i].handle, &fill));
  }
  return true;
}

}  // namespace sednn::gpu
