// Norms, and the parts of a batch norm.
#include "cuda/cudnn/lower/lowering.h"
#include "dnn/compiler/engine.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

// In the order of Norm.
constexpr cudnnBackendNormMode_t kModes[] = {
    CUDNN_LAYER_NORM, CUDNN_RMS_NORM, CUDNN_ADA_LAYER_NORM, CUDNN_INSTANCE_NORM,
    CUDNN_BATCH_NORM};

// In cuDNN's terms.
struct NormDims {
  Dims x;
  Dims parameters;
  Dims statistics;
};

absl::Status CheckTypes(Norm norm, const Node& node, const Tensors& t) {
  const DType x = t.type(node.operand("x")).dtype;
  const DType scale = t.type(node.operand("scale")).dtype;
  const bool per_channel = norm == Norm::kBatch || norm == Norm::kInstance;
  bool fit = scale == kF32 || (scale == x && !per_channel);
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const std::string_view name = node.op.spec(i).name;
    const DType wanted = name == "x" || name == "dy"         ? x
                         : name == "scale" || name == "bias" ? scale
                                                             : kF32;
    fit &= t.type(node.operands[i]).dtype == wanted;
  }
  if (fit) return absl::OkStatus();
  return Decline("needs f32 statistics, and scale and bias in f32%s",
                 per_channel ? "" : " or the type of x");
}

absl::StatusOr<NormDims> DimsOf(Norm norm, const Node& node, const Tensors& t) {
  RETURN_IF_ERROR(CheckTypes(norm, node, t));
  const TensorType& x = t.type(node.operand("x"));
  const TensorType& scale = t.type(node.operand("scale"));
  ASSIGN_OR_RETURN(const NormShape shape, NormShape::Of(norm, x, scale));
  const int64_t rows = Product(shape.statistics);
  if (rows == x.elements())
    return Decline("needs more than one element per statistic");
  if (norm == Norm::kLayer || norm == Norm::kRms) {
    const int64_t columns = scale.elements();
    return NormDims{{rows, columns, 1, 1}, {1, columns, 1, 1}, {rows, 1, 1, 1}};
  }
  if (norm != Norm::kAdaptiveLayer) {
    return NormDims{t.Framed(x.dims), t.Framed(shape.parameters),
                    t.Framed(shape.statistics)};
  }
  if (x.rank() != 3 || scale.dims != Dims{x.dims[0], 1, x.dims[2]}) {
    return Decline("needs x [B,S,D] and scale [B,1,D]");
  }
  return NormDims{x.dims, scale.dims, shape.statistics};
}

// Sets each attribute to the next of these values, as a tensor per channel.
template <Kind K>
void SetPerChannel(const Descriptor<K>& operation,
                   std::initializer_list<Attribute<K, TensorDesc>> attributes,
                   absl::Span<const ValueId> ids, Tensors& t) {
  for (const auto& attribute : attributes) {
    const ValueId id = ids.front();
    ids.remove_prefix(1);
    const Dims dims = t.PerChannel(t.type(id).elements());
    const Node* producer = t.graph().piece().graph.producer(id);
    const bool result = producer != nullptr && !producer->operands.empty();
    if (t.type(id).dtype != kF32)
      t.graph().Fail(Decline("needs f32 statistics"));
    operation.Set(attribute, result ? t.Out(id, dims) : t.In(id, dims));
  }
}

absl::Span<const ValueId> From(const std::vector<ValueId>& ids, size_t first) {
  return absl::MakeConstSpan(ids).subspan(first);
}

template <Kind K>
void SetPeers(const Descriptor<K>& operation,
              Attribute<K, TensorDesc> attribute, const Node& node,
              Tensors& t) {
  std::vector<TensorDesc> peers;
  for (const std::string_view name : PeerBatchNormOp::kPeers) {
    if (const ValueId id = node.operand(name); id != kNone)
      peers.push_back(t.In(id, t.type(id).dims));
  }
  if (!peers.empty()) operation.SetAll(attribute, peers);
}

}  // namespace

absl::Status Lower(const NormOp& op, const Node& node, Tensors& t) {
  ASSIGN_OR_RETURN(const NormDims dims, DimsOf(op.norm, node, t));
  const Graph& source = t.graph().piece().graph;
  const bool training =
      op.norm == Norm::kBatch ||
      std::ranges::any_of(From(node.results, 1),
                          [&](ValueId id) { return source.IsUsed(id); });
  const NormOpDesc norm;
  norm.Set(kNormOpMode, kModes[static_cast<int>(op.norm)])
      .Set(kNormOpPhase,
           training ? CUDNN_NORM_FWD_TRAINING : CUDNN_NORM_FWD_INFERENCE)
      .Set(kNormOpX, t.In(node.operand("x"), dims.x))
      .Set(kNormOpScale, t.In(node.operand("scale"), dims.parameters))
      .Set(kNormOpEpsilon,
           t.graph().Parameter(node.operand("epsilon"), t.rank()))
      .Set(kNormOpY, t.Out(node.results[0], dims.x));
  if (const ValueId bias = node.operand("bias"); bias != kNone) {
    norm.Set(kNormOpBias, t.In(bias, dims.parameters));
  }
  const bool centered = op.norm != Norm::kRms;
  if (training && centered)
    norm.Set(kNormOpMean, t.Out(node.results[1], dims.statistics));
  if (training)
    norm.Set(kNormOpInvStd, t.Out(node.results[1 + centered], dims.statistics));
  if (node.operand("running_mean") != kNone) {
    SetPerChannel(norm, {kNormOpRunningMean, kNormOpRunningVariance},
                  From(node.operands, 3), t);
    SetPerChannel(norm, {kNormOpNextMean, kNormOpNextVariance},
                  From(node.results, 3), t);
    norm.Set(kNormOpMomentum,
             t.graph().Parameter(node.operand("momentum"), t.rank()));
  }
  SetPeers(norm, kNormOpPeers, node, t);
  t.graph().Add(norm);
  return absl::OkStatus();
}

absl::Status Lower(const NormBackwardOp& op, const Node& node, Tensors& t) {
  ASSIGN_OR_RETURN(const NormDims dims, DimsOf(op.norm, node, t));
  const NormGradOpDesc norm;
  norm.Set(kNormGradOpMode, kModes[static_cast<int>(op.norm)])
      .Set(kNormGradOpDy, t.In(node.operand("dy"), dims.x))
      .Set(kNormGradOpX, t.In(node.operand("x"), dims.x))
      .Set(kNormGradOpScale, t.In(node.operand("scale"), dims.parameters))
      .Set(kNormGradOpInvStd, t.In(node.operand("inv_std"), dims.statistics))
      .Set(kNormGradOpDx, t.Out(node.results[0], dims.x))
      .Set(kNormGradOpDscale, t.Out(node.results[1], dims.parameters));
  const bool centered = op.norm != Norm::kRms;
  if (centered)
    norm.Set(kNormGradOpMean, t.In(node.operand("mean"), dims.statistics));
  if (centered || t.graph().piece().graph.IsUsed(node.results[2])) {
    norm.Set(kNormGradOpDbias, t.Out(node.results[2], dims.parameters));
  }
  SetPeers(norm, kNormGradOpPeers, node, t);
  t.graph().Add(norm);
  return absl::OkStatus();
}

absl::Status Lower(const PeerBatchNormOp& op, const Node& node, Tensors& t) {
  return op.backward ? Lower(NormBackwardOp{Norm::kBatch}, node, t)
                     : Lower(NormOp{Norm::kBatch}, node, t);
}

// cuDNN knows this as a norm only before that norm's gradient.
absl::Status Lower(const BatchNormApplyOp&, const Node& node, Tensors& t) {
  ASSIGN_OR_RETURN(const NormDims dims, DimsOf(Norm::kBatch, node, t));
  const ValueId y = node.results[0];
  TensorDesc x = t.In(node.operands[0], dims.x);
  if (t.graph().piece().OpNames().back() == "batch_norm_backward") {
    const NormOpDesc norm;
    SetPerChannel(norm, {kNormOpScale, kNormOpBias, kNormOpMean, kNormOpInvStd},
                  From(node.operands, 1), t);
    t.graph().Add(norm.Set(kNormOpMode, CUDNN_BATCH_NORM)
                      .Set(kNormOpPhase, CUDNN_NORM_FWD_INFERENCE)
                      .Set(kNormOpX, x)
                      .Set(kNormOpY, t.Out(y)));
    return absl::OkStatus();
  }
  const auto apply = [&](cudnnPointwiseMode_t mode, std::string_view operand,
                         const TensorDesc& result) {
    x = t.graph().Pointwise(
        mode, {x, t.In(node.operand(operand), dims.parameters)}, result);
  };
  apply(CUDNN_POINTWISE_SUB, "mean", t.Temporary(y));
  apply(CUDNN_POINTWISE_MUL, "inv_std", t.Temporary(y));
  apply(CUDNN_POINTWISE_MUL, "scale", t.Temporary(y));
  apply(CUDNN_POINTWISE_ADD, "bias", t.Out(y));
  return absl::OkStatus();
}

absl::Status Lower(const GenstatsOp&, const Node& node, Tensors& t) {
  if (!t.IsInner(node.operands[0]))
    return Decline("takes genstats only after a convolution");
  const GenstatsOpDesc operation;
  SetPerChannel(operation, {kGenstatsOpSum, kGenstatsOpSquareSum}, node.results,
                t);
  t.graph().Add(operation.Set(kGenstatsOpMode, CUDNN_GENSTATS_SUM_SQSUM)
                    .Set(kGenstatsOpType, CUDNN_DATA_FLOAT)
                    .Set(kGenstatsOpX, t.In(node.operands[0])));
  return absl::OkStatus();
}

absl::Status Lower(const BnFinalizeOp& op, const Node& node, Tensors& t) {
  if (node.operand("running_mean") == kNone || op.count == 1) {
    return Decline("needs running statistics, and a count above 1");
  }
  const FinalizeOpDesc operation;
  SetPerChannel(
      operation,
      {kFinalizeOpSum, kFinalizeOpSquareSum, kFinalizeOpScale, kFinalizeOpBias,
       kFinalizeOpRunningMean, kFinalizeOpRunningVariance},
      node.operands, t);
  SetPerChannel(
      operation,
      {kFinalizeOpEqScale, kFinalizeOpEqBias, kFinalizeOpMean,
       kFinalizeOpInvStd, kFinalizeOpNextMean, kFinalizeOpNextVariance},
      node.results, t);
  OperationGraph& graph = t.graph();
  graph.Add(
      operation.Set(kFinalizeOpMode, CUDNN_BN_FINALIZE_STATISTICS_TRAINING)
          .Set(kFinalizeOpType, CUDNN_DATA_FLOAT)
          .Set(kFinalizeOpCount, graph.Count(op.count))
          .Set(kFinalizeOpEpsilon, graph.Parameter(node.operand("epsilon")))
          .Set(kFinalizeOpMomentum, graph.Parameter(node.operand("momentum"))));
  return absl::OkStatus();
}

absl::Status Lower(const DbnWeightOp&, const Node& node, Tensors& t) {
  if (!t.IsInner(node.operands[0]))
    return Decline("takes dbn_weight only after a data gradient");
  const DbnOpDesc operation;
  SetPerChannel(operation, {kDbnOpScale, kDbnOpMean, kDbnOpInvStd},
                From(node.operands, 2), t);
  SetPerChannel(
      operation,
      {kDbnOpDscale, kDbnOpDbias, kDbnOpEqDy, kDbnOpEqX, kDbnOpEqBias},
      node.results, t);
  t.graph().Add(operation.Set(kDbnOpType, CUDNN_DATA_FLOAT)
                    .Set(kDbnOpDy, t.In(node.operands[0]))
                    .Set(kDbnOpX, t.In(node.operands[1])));
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
