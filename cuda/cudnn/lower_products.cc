// Convolution and matmul, each with the epilogue
//
//   [add a tensor] [add a bias] [activation] [multiply by a tensor]
//
// in that order, which is the one that cuDNN's precompiled engines match.
#include <functional>
#include <map>

#include "cuda/cudnn/lowering.h"
#include "dnn/compiler/engine.h"
#include "dnn/compiler/gemm_view.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/window.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

enum class Slot : uint8_t { kResidual, kBias, kActivation, kGate };

struct EpilogueOp {
  cudnnPointwiseMode_t mode;
  ValueId operand;
};

using Epilogue = std::map<Slot, EpilogueOp>;

// What an operand is beside the result: kResidual, kBias, or neither.
using Classifier = std::function<std::optional<Slot>(ValueId)>;

std::optional<cudnnPointwiseMode_t> ActivationMode(std::string_view name) {
  if (name == "relu") return CUDNN_POINTWISE_RELU_FWD;
  if (name == "gelu") return CUDNN_POINTWISE_GELU_FWD;
  if (name == "gelu_approx_tanh") return CUDNN_POINTWISE_GELU_APPROX_TANH_FWD;
  if (name == "swish") return CUDNN_POINTWISE_SWISH_FWD;
  return std::nullopt;
}

absl::StatusOr<Epilogue> ReadEpilogue(const Chain& chain,
                                      const Classifier& classify) {
  Epilogue epilogue;
  for (const Chain::Link& link : chain.links) {
    std::optional<Slot> slot;
    std::optional<cudnnPointwiseMode_t> mode = ActivationMode(link.name());
    if (mode) {
      slot = Slot::kActivation;
    } else if (link.name() == "add") {
      mode = CUDNN_POINTWISE_ADD;
      slot = classify(link.other);
    } else if (link.name() == "mul") {
      mode = CUDNN_POINTWISE_MUL;
      if (classify(link.other) == Slot::kResidual) slot = Slot::kGate;
    }
    if (!mode || !slot) return Decline("does not fuse this %s", link.name());
    // Only the two additions commute.
    const bool in_order = epilogue.empty() || epilogue.rbegin()->first <=
                                                  std::max(*slot, Slot::kBias);
    if (!in_order ||
        !epilogue.emplace(*slot, EpilogueOp{*mode, link.other}).second) {
      return Decline("does not fuse %s in this place", link.name());
    }
  }
  return epilogue;
}

// Emits the epilogue, and returns the tensor that the head must write.
absl::StatusOr<TensorDesc> EmitEpilogue(
    const Chain& chain, const Epilogue& epilogue, const Dims& dims,
    const Dims& order,
    const std::function<absl::StatusOr<TensorDesc>(ValueId)>& port,
    OperationGraph& graph) {
  ASSIGN_OR_RETURN(const TensorDesc result, port(chain.result()));
  size_t remaining = epilogue.size();
  const auto next = [&] {
    return remaining-- == 0 ? result
                            : graph.Virtual(CUDNN_DATA_FLOAT, dims, order);
  };
  TensorDesc head = next();
  TensorDesc carried = head;
  for (const auto& [slot, op] : epilogue) {
    std::vector<TensorDesc> in = {carried};
    if (op.operand != kNone) {
      ASSIGN_OR_RETURN(in.emplace_back(), port(op.operand));
    }
    carried = graph.Pointwise(op.mode, in, next());
  }
  return head;
}

}  // namespace

absl::Status LowerConv(const Chain& chain, OperationGraph& graph) {
  const Graph& source = graph.piece().graph;
  const Node& node = *chain.head;
  const ConvOp& op = *node.op.As<ConvOp>();
  const TensorType& y = source.type(node.results[0]);
  const Dims order = ChannelsLastOrder(y.rank());
  const auto classify = [&](ValueId id) -> std::optional<Slot> {
    Dims dims = source.type(id).dims;
    dims.insert(dims.begin(), y.rank() - dims.size(), 1);
    if (dims[1] == y.dims[1] && Product(dims) == dims[1]) return Slot::kBias;
    return dims == y.dims ? std::optional(Slot::kResidual) : std::nullopt;
  };
  ASSIGN_OR_RETURN(const Epilogue epilogue, ReadEpilogue(chain, classify));
  for (const Chain::Link& link : chain.links) {
    if (link.name() != "add" && link.name() != "relu") {
      return Decline("fuses only add and relu after a convolution");
    }
    if (y.dtype == kF64) return Decline("fuses nothing in f64");
  }

  const auto port = [&](ValueId id) { return DensePort(graph, id, order); };
  ASSIGN_OR_RETURN(const TensorDesc x, port(node.operands[0]));
  ASSIGN_OR_RETURN(const TensorDesc w, port(node.operands[1]));
  ASSIGN_OR_RETURN(const TensorDesc result,
                   EmitEpilogue(chain, epilogue, y.dims, order, port, graph));
  const ConvOpDesc conv;
  conv.Set(kConvOpSettings,
           ConvDesc()
               .Set(kConvType, ToCudnnType(AccumulatorType(y.dtype)))
               .Set(kConvMode, CUDNN_CROSS_CORRELATION)
               .Set(kConvRank, y.rank() - 2)
               .SetAll(kConvStrides, op.stride)
               .SetAll(kConvDilations, op.dilation)
               .SetAll(kConvBefore, op.padding)
               .SetAll(kConvAfter, op.padding_after))
      .Set(kConvOpX, x)
      .Set(kConvOpW, w)
      .Set(kConvOpY, result);
  graph.Add(y.dtype == kF64
                ? conv.Set(kConvOpAlphaF64, 1).Set(kConvOpBetaF64, 0)
                : conv.Set(kConvOpAlpha, 1).Set(kConvOpBeta, 0));
  return absl::OkStatus();
}

absl::Status LowerMatmul(const Chain& chain, OperationGraph& graph) {
  ASSIGN_OR_RETURN(const GemmView view, GemmView::Of(graph.piece(), chain));
  const Dims dims = {view.batch, view.m, view.n};
  const Dims order = RowMajorOrder(3);
  const auto strides_of = [](const GemmView::Strides& s) {
    return Dims{s.batch, s.row, s.column};
  };
  const auto classify = [&](ValueId id) -> std::optional<Slot> {
    const Dims strides = strides_of(view.epilogue.at(id));
    if (strides == RowMajorStrides(dims)) return Slot::kResidual;
    return strides == Dims{0, 0, 1} ? std::optional(Slot::kBias) : std::nullopt;
  };
  ASSIGN_OR_RETURN(const Epilogue epilogue, ReadEpilogue(chain, classify));
  if (classify(chain.result()) != Slot::kResidual) {
    return Decline("needs a dense, row-major result");
  }

  const auto port = [&](ValueId id) -> absl::StatusOr<TensorDesc> {
    return graph.Port(id,
                      classify(id) == Slot::kBias ? Dims{1, 1, view.n} : dims,
                      strides_of(view.epilogue.at(id)), order);
  };
  const auto matrix = [&](ValueId id, const GemmView::Strides& s, int64_t rows,
                          int64_t columns) {
    return graph.Port(id, {s.batch == 0 ? 1 : view.batch, rows, columns},
                      strides_of(s),
                      s.row == 1 && columns > 1 ? Dims{0, 2, 1} : order);
  };
  if (view.batch > 1 && view.a.batch == 0) {
    return Decline("does not broadcast the batch of a");
  }
  const TensorDesc a = matrix(chain.head->operands[0], view.a, view.m, view.k);
  const TensorDesc b = matrix(chain.head->operands[1], view.b, view.k, view.n);
  ASSIGN_OR_RETURN(const TensorDesc c,
                   EmitEpilogue(chain, epilogue, dims, order, port, graph));
  graph.Matmul(a, b, c);
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
