#include "cuda/cudnn/operation_graph.h"

#include <ranges>

#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/constant.h"
#include "support/hash.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {

cudnnDataType_t ToCudnnType(DType dtype) {
  if (dtype == kF64) return CUDNN_DATA_DOUBLE;
  if (dtype == kF32) return CUDNN_DATA_FLOAT;
  return dtype == kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

TensorDesc OperationGraph::Tensor(cudnnDataType_t type, const Dims& dims,
                                  Dims strides, const Dims& order,
                                  Place place) {
  int64_t span = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    if (dims[axis] == 1) strides[axis] = span;
    span = std::max(span, strides[axis] * dims[axis]);
  }
  absl::StrAppend(&trace_, type, ToString(dims), ToString(strides),
                  static_cast<int>(place), ";");
  return TensorDesc()
      .Set(kTensorType, type)
      .SetAll(kTensorDims, dims)
      .SetAll(kTensorStrides, strides)
      .Set(kTensorUid, ++last_uid_)
      .Set(kTensorAlignment, kFullAlignment)
      .Set(kTensorIsVirtual, place == Place::kVirtual)
      .Set(kTensorIsByValue, place == Place::kHost);
}

TensorDesc OperationGraph::Port(ValueId id, const Dims& dims, Dims strides,
                                const Dims& order) {
  bindings_.push_back({last_uid_ + 1, piece_.OperandOf(id)});
  return Tensor(ToCudnnType(piece_.graph.type(id).dtype), dims,
                std::move(strides), order, Place::kDevice);
}

TensorDesc OperationGraph::Virtual(cudnnDataType_t type, const Dims& dims,
                                   const Dims& order) {
  return Tensor(type, dims, DenseStrides(dims, order), order, Place::kVirtual);
}

TensorDesc OperationGraph::Literal(float value) {
  bindings_.push_back({last_uid_ + 1, kNone, value});
  return Tensor(CUDNN_DATA_FLOAT, Dims(4, 1), Dims(4), RowMajorOrder(4),
                Place::kHost);
}

absl::StatusOr<TensorDesc> OperationGraph::Parameter(ValueId id) {
  if (const auto constant = ConstantValue(piece_.graph, id)) {
    return Literal(static_cast<float>(*constant));
  }
  const int operand = piece_.OperandOf(id);
  if (piece_.port(operand).role != Role::kScalar ||
      piece_.port(operand).type.dtype != kF32) {
    return Decline("needs its parameter as a number or an f32 scalar");
  }
  TensorDesc tensor = Literal(0);
  bindings_.back().operand = operand;
  return tensor;
}

TensorDesc OperationGraph::Pointwise(cudnnPointwiseMode_t mode,
                                     const std::vector<TensorDesc>& in,
                                     const TensorDesc& y,
                                     std::optional<int64_t> axis) {
  const PointwiseDesc settings;
  settings.Set(kPointwiseMode, mode)
      .Set(kPointwiseType, mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN
                                                          : CUDNN_DATA_FLOAT);
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    settings.Set(kPointwiseNan, CUDNN_PROPAGATE_NAN);
  }
  if (axis) settings.Set(kPointwiseAxis, *axis);
  const PointwiseOpDesc operation;
  operation.Set(kPointwiseOpSettings, settings).Set(kPointwiseOpX, in[0]);
  if (in.size() > 1) operation.Set(kPointwiseOpB, in[1]);
  if (in.size() > 2) operation.Set(kPointwiseOpT, in[2]);
  Add(operation.Set(kPointwiseOpY, y));
  return y;
}

TensorDesc OperationGraph::Reduce(cudnnReduceTensorOp_t mode,
                                  const TensorDesc& x, const TensorDesc& y) {
  Add(ReductionOpDesc()
          .Set(kReductionOpSettings, ReductionDesc()
                                         .Set(kReductionMode, mode)
                                         .Set(kReductionType, CUDNN_DATA_FLOAT))
          .Set(kReductionOpX, x)
          .Set(kReductionOpY, y));
  return y;
}

TensorDesc OperationGraph::Matmul(const TensorDesc& a, const TensorDesc& b,
                                  const TensorDesc& c) {
  Add(MatmulOpDesc()
          .Set(kMatmulOpSettings,
               MatmulDesc().Set(kMatmulType, CUDNN_DATA_FLOAT))
          .Set(kMatmulOpA, a)
          .Set(kMatmulOpB, b)
          .Set(kMatmulOpC, c));
  return c;
}

absl::StatusOr<GraphDesc> OperationGraph::Finish(cudnnHandle_t handle) const {
  GraphDesc graph;
  graph.SetAll(kGraphOps, operations_);
  if (handle != nullptr) graph.Set(kGraphHandle, handle);
  RETURN_IF_ERROR(graph.Finalize());
  return graph;
}

std::string OperationGraph::Fingerprint() const { return StableHash(trace_); }

}  // namespace sednn::gpu::cudnn
