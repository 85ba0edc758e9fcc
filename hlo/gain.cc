#include "hlo/gain.h"

#include <algorithm>

#include "dnn/ops/attention/attention.h"
#include "dnn/ops/conv.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/norm/norm.h"
#include "dnn/ops/pointwise.h"

namespace sednn::hlo {
namespace {

// A region with less arithmetic and less traffic than these lasts about as long
// as its launches, so tuning it would gain nothing.
constexpr double kLeastFlops = 1e9;
constexpr double kLeastBytes = 8 << 20;

// Whether an op computes with the value's elements, after any views.
bool HasEpilogue(const Graph& graph, ValueId id) {
  std::vector<ValueId> pending = {id};
  while (!pending.empty()) {
    const ValueInfo& value = graph.value(pending.back());
    pending.pop_back();
    for (const NodeId user : value.users) {
      const Node& node = graph.nodes()[user];
      if (node.op.As<PointwiseOp>() || node.op.As<NormOp>()) return true;
      if (node.op.kind() == OpKind::kView || node.op.As<ConvertOp>())
        pending.push_back(node.results[0]);
    }
  }
  return false;
}

}  // namespace

std::string WhyNoGain(const Graph& graph) {
  double flops = 0;
  double bytes = 0;
  bool fuses = false;
  for (const Node& node : graph.nodes()) {
    fuses |= node.op.As<NormBackwardOp>() != nullptr;
    if (node.op.kind() != OpKind::kAnchor) continue;
    const Types operands = graph.types(node.operands);
    flops += node.op.Flops(operands, graph.types(node.results));
    for (const TensorType& type : operands) bytes += type.bytes();
    // XLA gives a bare product or convolution to the same libraries. For
    // convolutions in groups, sednn has kernels of its own.
    const ConvOp* conv = node.op.As<ConvOp>();
    fuses |= node.op.As<AttentionOp>() || (conv && conv->groups > 1) ||
             ((conv || node.op.As<MatmulOp>()) &&
              HasEpilogue(graph, node.results[0]));
  }
  if (!fuses) {
    return "it has nothing to fuse, so XLA is as fast";
  }
  if (flops < kLeastFlops && bytes < kLeastBytes)
    return "it is too small to gain from tuning";
  return "";
}

}  // namespace sednn::hlo
