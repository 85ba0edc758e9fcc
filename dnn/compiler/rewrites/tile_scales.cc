#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "dnn/ops/scale_tiles.h"

namespace sednn {

absl::StatusOr<Graph> TileScales(const Graph& graph, const CompileOptions&) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& in) -> std::vector<Value> {
        const auto* op = node.op.As<BlockDequantizeOp>();
        const std::vector<NodeId>& users = graph.value(node.results[0]).users;
        if (op == nullptr || op->tiled || !op->CanTile() || users.size() != 1 ||
            graph.nodes()[users[0]].op.As<MatmulOp>() == nullptr ||
            !IsMinifloat(in[0].dtype()) || !IsMinifloat(in[1].dtype())) {
          return {};
        }

        return Apply(BlockDequantizeOp{op->block, op->type, /*tiled=*/true},
                     {in[0], ToScaleTiles(in[1], op->BlockedAxis())});
      });
}

}  // namespace sednn
