// An update copies x, unless it works in place, and then takes a thread per
// element of `updates`. A scatter first links the positions that have equal
// indices, so that one thread writes each element, and always in the same
// order.
#include "cuda/codegen/schemes.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

const Port& ResultOf(const Piece& piece) { return piece.graph.outputs()[0]; }

// Per position: the next one with its index, or the count; and whether it is
// the first.
int64_t LinkBytes(int64_t positions) { return positions * 2 * 8; }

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

absl::StatusOr<KernelSource> Link(const Piece& piece, const Node& node) {
  const ValueId indices = node.operands[1];
  const Dims& dims = piece.graph.type(indices).dims;
  const int64_t count = Product(dims);
  Emitter e(piece, 1);
  const Lanes own =
      e.Evaluate(indices, ThreadPerElement(e, dims, RowMajorStrides(dims)));
  e.Line("Int next = ", e.Size(count), ", first = 1;");
  const Affine other = e.OpenLoop(count);
  const Lanes theirs = e.Evaluate(indices, e.Split(other, dims));
  e.Line("const Int other = ", e.Text(other), ";");
  e.Open(absl::StrCat("if (", theirs.name, " == ", own.name, ")"));
  e.Line("if (other < thread) first = 0;");
  e.Line("if (other > thread && other < next) next = other;");
  e.Close();
  e.Close();
  e.Line("scratch[2 * U(thread)] = next, scratch[2 * U(thread) + 1] = first;");
  return e.Finish(ThreadsFor(count), "", LinkBytes(count));
}

absl::StatusOr<KernelSource> Scatter(const Piece& piece, const Node& node,
                                     const ScatterOp& op) {
  const Port& y = ResultOf(piece);
  const ValueId updates = node.operands[2];
  const Dims& dims = piece.graph.type(updates).dims;
  const Dims& listed = piece.graph.type(node.operands[1]).dims;
  const int64_t count = Product(listed);
  const int operand = piece.OperandOf(updates);
  Emitter e(piece, 1);
  const Index index = ThreadPerElement(
      e, dims,
      operand == kNone ? RowMajorStrides(dims) : piece.port(operand).strides);
  // `index`, with other entries for the axes of the indices.
  const auto with = [&](const Index& entries) {
    Index result = index;
    const auto first = result.begin() + op.axis;
    result.insert(result.erase(first, first + std::ssize(listed)),
                  entries.begin(), entries.end());
    return result;
  };
  const Index own(index.begin() + op.axis,
                  index.begin() + op.axis + std::ssize(listed));
  const Lanes chosen = e.Evaluate(node.operands[1], own);
  const int64_t size = y.type.dims[op.axis];
  e.Line("const U position = ", e.Text(Offset(own, RowMajorStrides(listed))),
         ";");
  e.Line("if (U(", chosen.name, ") >= ", e.Size(size), ") return;");
  const Index to = with({e.Declare(chosen.name, size)});
  if (op.adds) {
    e.Line("if (!scratch[2 * position + 1]) return;");
    const Lanes total = e.Accumulator(y.type.dtype, false, 0);
    e.Assign(total, e.Evaluate(node.operands[0], to).name);
    e.Open(absl::StrCat("for (Int at = position; at < ", e.Size(count),
                        "; at = scratch[2 * U(at)])"));
    const Lanes term =
        e.Evaluate(updates, with(e.Split(e.Existing("at", count), listed)));
    e.Assign(total, absl::StrCat(total.name, " + ", term.name));
    e.Close();
    e.Store(y, to, total);
  } else {
    e.Line("if (scratch[2 * position] < ", e.Size(count), ") return;");
    e.Store(y, to, e.Evaluate(updates, index));
  }
  return e.Finish(ThreadsFor(Product(dims)), "", LinkBytes(count));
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
    ASSIGN_OR_RETURN(kernels.emplace_back(), Link(piece, node));
    ASSIGN_OR_RETURN(kernels.emplace_back(), Scatter(piece, node, *scatter));
  } else {
    ASSIGN_OR_RETURN(kernels.emplace_back(), UpdateSlice(piece, node));
  }
  return kernels;
}

}  // namespace sednn::gpu
