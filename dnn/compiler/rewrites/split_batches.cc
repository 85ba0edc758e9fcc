#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/rewrites/batch_parts.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/math.h"

namespace sednn {
namespace {

Value InParts(ConvOp op, const std::vector<Value>& in, int64_t share) {
  const int64_t samples = in[0].dims()[0];
  std::vector<Value> parts;
  for (int64_t first = 0; first < samples; first += share) {
    const int64_t count = std::min(share, samples - first);
    if (op.pass == ConvOp::kDgrad) op.dims[0] = count;
    const Value second =
        op.pass == ConvOp::kWgrad ? Samples(in[1], first, count) : in[1];
    parts.push_back(Apply(op, {Samples(in[0], first, count), second})[0]);
  }
  return op.pass == ConvOp::kWgrad ? Sum(parts) : Concatenate(parts, 0);
}

}  // namespace

absl::StatusOr<Graph> SplitBatches(const Graph& graph, const CompileOptions&) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& in) -> std::vector<Value> {
        const auto* conv = node.op.As<ConvOp>();
        if (conv == nullptr) return {};
        const auto [x, w, y] = conv->Roles(in[0].type(), in[1].type(),
                                           graph.type(node.results[0]));
        const int64_t samples = x.dims[0];
        const int64_t most = std::min(
            kMaxSamples,
            INT32_MAX / (std::max(x.elements(), y.elements()) / samples));
        if (most == 0 || samples <= most || samples > most * kMaxParts)
          return {};
        return {InParts(*conv, in, CeilDiv(samples, CeilDiv(samples, most)))};
      });
}

}  // namespace sednn
