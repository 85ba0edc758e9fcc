// An update copies x, unless it works in place, and then takes a thread per
// element of `updates`.
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

const Port& ResultOf(const Piece& piece) { return piece.graph.outputs()[0]; }

absl::StatusOr<KernelSource> Copy(const Piece& piece, const Node& node,
                                  int lanes) {
  const Port& y = ResultOf(piece);
  Emitter e(piece, lanes);
  const Index index = ThreadPerElement(e, y.type.dims, y.strides);
  e.Store(y, index, e.Evaluate(node.operands[0], index));
  ASSIGN_OR_RETURN(KernelSource source,
                   e.Finish(ThreadsFor(y.type.elements() / lanes)));
  source.copies = piece.OperandOf(node.operands[0]);
  return source;
}

absl::StatusOr<KernelSource> UpdateSlice(const Piece& piece, const Node& node) {
  const Port& y = ResultOf(piece);
  const Dims& dims = piece.graph.type(node.operands[2]).dims;
  Emitter e(piece, 1);
  const Index index = ThreadPerElement(e, dims, y.strides);
  Index to;
  for (int axis = 0; axis < y.type.rank(); ++axis) {
    const Lanes start = e.Evaluate(node.operands[1], {axis});
    const std::string at =
        absl::StrCat("U(", start.name, ") + ", e.Text(index[axis]));
    e.Line("if (", at, " >= ", e.Size(y.type.dims[axis]), ") return;");
    to.push_back(e.Declare(at, y.type.dims[axis]));
  }
  e.Store(y, to, e.Evaluate(node.operands[2], index));
  return e.Finish(ThreadsFor(Product(dims)));
}

}  // namespace

absl::StatusOr<std::vector<KernelSource>> EmitUpdate(const Piece& piece,
                                                     int lanes) {
  const Node& node = piece.Head();
  if (node.op.kind() != OpKind::kUpdate) return Decline("needs an update");
  std::vector<KernelSource> kernels;
  ASSIGN_OR_RETURN(kernels.emplace_back(), Copy(piece, node, lanes));
  if (const auto* scatter = node.op.As<ScatterOp>()) {
    ASSIGN_OR_RETURN(const auto rest, EmitScatter(piece, *scatter));
    kernels.insert(kernels.end(), rest.begin(), rest.end());
  } else {
    ASSIGN_OR_RETURN(kernels.emplace_back(), UpdateSlice(piece, node));
  }
  return kernels;
}

}  // namespace sednn::gpu
