#pragma once

#include "cuda/cudnn/backend/tensors.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu::cudnn {

// Fills `graph` from its piece, if that has one of the forms of forms.h.
absl::Status Lower(OperationGraph& graph);

// Each adds the operations of one node, or declines.

absl::Status Lower(const PointwiseOp& op, const Node& node, Tensors& t);
absl::Status Lower(const ReduceOp& op, const Node& node, Tensors& t);
absl::Status Lower(const PoolOp& op, const Node& node, Tensors& t);
absl::Status Lower(const PoolBackwardOp& op, const Node& node, Tensors& t);

// lower_products.cc
absl::Status Lower(const ConvOp& op, const Node& node, Tensors& t);
absl::Status Lower(const MatmulOp& op, const Node& node, Tensors& t);
absl::Status Lower(const GroupedMatmulOp& op, const Node& node, Tensors& t);
absl::Status Lower(const BlockDequantizeOp& op, const Node& node, Tensors& t);

// lower_norms.cc
absl::Status Lower(const NormOp& op, const Node& node, Tensors& t);
absl::Status Lower(const NormBackwardOp& op, const Node& node, Tensors& t);
absl::Status Lower(const PeerBatchNormOp& op, const Node& node, Tensors& t);
absl::Status Lower(const BatchNormApplyOp& op, const Node& node, Tensors& t);
absl::Status Lower(const GenstatsOp& op, const Node& node, Tensors& t);
absl::Status Lower(const BnFinalizeOp& op, const Node& node, Tensors& t);
absl::Status Lower(const DbnWeightOp& op, const Node& node, Tensors& t);

// lower_attention.cc
absl::Status LowerAttention(OperationGraph& graph);
// For a lone convolution that has been lowered; see nan_repair.h.
void AddNanRepair(OperationGraph& graph);

}  // namespace sednn::gpu::cudnn
