#include "cuda/cudnn/backend/operation_graph.h"

#include <bit>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "dnn/compiler/engine.h"
#include "dnn/compiler/program/program.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/constant.h"
#include "support/hash.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {

cudnnDataType_t ToCudnnType(DType dtype) {
  // In the order of DType. cuDNN's boolean is a bit.
  constexpr cudnnDataType_t kTypes[] = {
      CUDNN_DATA_DOUBLE,   CUDNN_DATA_FLOAT,    CUDNN_DATA_HALF,
      CUDNN_DATA_BFLOAT16, CUDNN_DATA_INT64,    CUDNN_DATA_INT32,
      CUDNN_DATA_INT8,     CUDNN_DATA_UINT8,    CUDNN_DATA_UINT8,
      CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FP8_E5M2, CUDNN_DATA_FP8_E8M0,
      CUDNN_DATA_FP4_E2M1, CUDNN_DATA_INT4,     CUDNN_DATA_BOOLEAN};
  return kTypes[static_cast<int>(dtype)];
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
  absl::StrAppend(&topology_, type, ToString(order), static_cast<int>(place));
  for (const int64_t size : dims) topology_ += size == 1 ? '1' : 'n';
  topology_ += ';';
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
  bindings_.push_back({last_uid_ + 1, Binding::kOperand, piece_.OperandOf(id)});
  return Tensor(ToCudnnType(piece_.graph.type(id).dtype), dims,
                std::move(strides), order, Place::kDevice);
}

TensorDesc OperationGraph::Virtual(cudnnDataType_t type, const Dims& dims,
                                   const Dims& order, const Dims& strides) {
  return Tensor(type, dims,
                strides.empty() ? DenseStrides(dims, order) : strides, order,
                Place::kVirtual);
}

int64_t OperationGraph::Reserve(int64_t bytes) {
  return std::exchange(scratch_size_,
                       scratch_size_ + RoundUp(bytes, kWorkspaceAlignment));
}

int64_t OperationGraph::ReserveTable(DType dtype, const Dims& dims,
                                     AttentionTerm compute) {
  const int64_t offset = Reserve(BytesOf(dtype, Product(dims)));
  tables_.push_back(
      {[dtype, compute = std::move(compute)](const AttentionTerms& in) {
         return Convert(compute(in), dtype);
       },
       offset});
  return offset;
}

TensorDesc OperationGraph::InWorkspace(int64_t offset, DType dtype,
                                       const Dims& dims, const Dims& order) {
  bindings_.push_back({last_uid_ + 1, Binding::kScratch, offset});
  return Tensor(ToCudnnType(dtype), dims, DenseStrides(dims, order), order,
                Place::kDevice);
}

TensorDesc OperationGraph::Scratch(DType dtype, const Dims& dims,
                                   const Dims& order,
                                   std::optional<int64_t> elements) {
  return InWorkspace(Reserve(BytesOf(dtype, elements.value_or(Product(dims)))),
                     dtype, dims, order);
}

TensorDesc OperationGraph::Table(DType dtype, const Dims& dims,
                                 AttentionTerm compute) {
  return InWorkspace(ReserveTable(dtype, dims, std::move(compute)), dtype, dims,
                     RowMajorOrder(static_cast<int>(dims.size())));
}

TensorDesc OperationGraph::Literal(float value, int rank) {
  bindings_.push_back(
      {last_uid_ + 1, Binding::kLiteral, std::bit_cast<uint32_t>(value)});
  return Tensor(CUDNN_DATA_FLOAT, Dims(rank, 1), Dims(rank),
                RowMajorOrder(rank), Place::kHost);
}

TensorDesc OperationGraph::Count(int64_t value, cudnnDataType_t type) {
  bindings_.push_back({last_uid_ + 1, Binding::kLiteral, value});
  return Tensor(type, Dims(4, 1), Dims(4), RowMajorOrder(4), Place::kHost);
}

TensorDesc OperationGraph::Parameter(ValueId id, int rank) {
  const std::optional<double> constant = ConstantValue(piece_.graph, id);
  TensorDesc tensor = Literal(static_cast<float>(constant.value_or(0)), rank);
  if (constant) return tensor;
  const int operand = piece_.OperandOf(id);
  if (operand == kNone || piece_.port(operand).role != Role::kScalar ||
      piece_.port(operand).type.dtype != kF32) {
    Fail(Decline("needs its parameter as a number or an f32 scalar"));
  }
  bindings_.back() = {last_uid_, Binding::kOperand, operand};
  return tensor;
}

TensorDesc OperationGraph::Pointwise(cudnnPointwiseMode_t mode,
                                     const std::vector<TensorDesc>& in,
                                     const TensorDesc& y,
                                     cudnnDataType_t compute,
                                     std::optional<int64_t> axis) {
  const PointwiseDesc settings;
  settings.Set(kPointwiseMode, mode).Set(kPointwiseType, compute);
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    settings.Set(kPointwiseNan, CUDNN_PROPAGATE_NAN);
  }
  if (axis) settings.Set(kPointwiseAxis, *axis);
  const PointwiseOpDesc operation;
  operation.Set(kPointwiseOpSettings, settings);
  if (mode == CUDNN_POINTWISE_RELU_BWD || mode == CUDNN_POINTWISE_TANH_BWD) {
    Add(operation.Set(kPointwiseOpDy, in[0])
            .Set(kPointwiseOpX, in[1])
            .Set(kPointwiseOpDx, y));
    return y;
  }
  operation.Set(kPointwiseOpX, in[0]);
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
                                  const TensorDesc& c, cudnnDataType_t compute,
                                  const MatmulOpDesc& operation) {
  Add(operation.Set(kMatmulOpSettings, MatmulDesc().Set(kMatmulType, compute))
          .Set(kMatmulOpA, a)
          .Set(kMatmulOpB, b)
          .Set(kMatmulOpC, c));
  return c;
}

absl::StatusOr<GraphDesc> OperationGraph::Finish(cudnnHandle_t handle,
                                                 bool dynamic_shapes) const {
  RETURN_IF_ERROR(status_);
  GraphDesc graph;
  graph.SetAll(kGraphOps, operations_);
  if (handle != nullptr) graph.Set(kGraphHandle, handle);
  if (dynamic_shapes) graph.Set(kGraphDynamicShapes, true);
  RETURN_IF_ERROR(graph.Finalize());
  return graph;
}

std::string OperationGraph::Fingerprint() const { return StableHash(trace_); }

std::string OperationGraph::Topology() const {
  std::string topology = topology_;
  for (const Node* node : piece_.Work())
    absl::StrAppend(&topology, NodeKey(node->op, node->operands), "\n");
  return topology;
}

}  // namespace sednn::gpu::cudnn
