#include "cuda/codegen/loops/atomic_scatter.h"

#include <algorithm>

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/methods.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// The address of the sums for a thread's lanes, which are neighbours.
std::string SumsOfThread(const Emitter& e) {
  return absl::StrCat("reinterpret_cast<f32*>(scratch) + U(thread) * ",
                      e.lanes());
}

// Without `sums`, it adds into the result.
absl::StatusOr<KernelSource> AddTerms(const Piece& piece,
                                      const ScatterSums* sums) {
  const Node& node = piece.Head();
  const Port& y = piece.graph.outputs()[0];
  const int64_t axis = node.op.As<ScatterOp>()->axis;
  const Dims& listed = piece.graph.type(node.operands[1]).dims;
  const int64_t size = y.type.dims[axis];
  Dims dims = y.type.dims;
  dims[axis] = Product(listed);
  Emitter e(piece, 1);
  Index to = ThreadPerElement(e, dims, y.strides);
  const Index position = e.Split(to[axis], listed);
  const Lanes chosen = e.Evaluate(node.operands[1], position);
  const Lanes term = e.Evaluate(node.operands[2], Spliced(to, axis, position));
  e.Line("if (U(", chosen.name, ") >= ", e.Size(size), ") return;");
  to[axis] = e.Declare(chosen.name, size);
  const std::string address =
      sums ? sums->At(e, to)
           : absl::StrCat("p", piece.graph.inputs().size(), " + (",
                          e.Text(Offset(to, y.strides)), ")");
  const std::string_view type =
      IsFloat(y.type.dtype) ? ComputeType(y.type.dtype) : "U";
  e.Line(
      absl::StrFormat("atomicAdd(reinterpret_cast<%1$s*>(%2$s), %1$s(%3$s));",
                      type, address, term.name));
  return e.Finish(ThreadsFor(Product(dims)), sums ? sums->bytes() : 0);
}

}  // namespace

bool AddsAtomically(DType dtype) {
  return dtype == kF32 || dtype == kF64 || dtype == kI64;
}

absl::StatusOr<KernelSources> EmitAtomicScatter(const Piece& piece, int lanes) {
  const TensorType& y = piece.graph.outputs()[0].type;
  if (AddsAtomically(y.dtype)) return Alone(AddTerms(piece, nullptr));
  if (!IsFloat(y.dtype)) return Decline("has no atomic addition for %v", y);
  const ScatterSums sums(piece, piece.Head());
  KernelSources kernels;
  ASSIGN_OR_RETURN(kernels.emplace_back(), sums.Widen(lanes));
  ASSIGN_OR_RETURN(kernels.emplace_back(), AddTerms(piece, &sums));
  ASSIGN_OR_RETURN(kernels.emplace_back(), sums.Narrow(lanes));
  return kernels;
}

ScatterSums::ScatterSums(const Piece& piece, const Node& scatter)
    : piece_(piece),
      x_(scatter.operands[0]),
      y_(*std::ranges::find(piece.graph.outputs(), scatter.results[0],
                            &Port::value)) {}

std::string ScatterSums::At(const Emitter& e, const Index& index) const {
  const Dims& dims = y_.type.dims;
  const Dims strides = DenseStrides(dims, OrderOf(dims, y_.strides));
  return absl::StrCat("&", e.InWorkspace(kF32, {0, strides}, index));
}

absl::StatusOr<KernelSource> ScatterSums::Widen(int lanes) const {
  Emitter e(piece_, lanes);
  const Index index = ThreadPerElement(e, y_.type.dims, y_.strides);
  const Lanes sums = e.Accumulator(kF32, true, 0);
  e.Assign(sums, e.Evaluate(x_, index).at_lane());
  e.Line("Store(", SumsOfThread(e), ", ", sums.name, ");");
  return Finish(e);
}

absl::StatusOr<KernelSource> ScatterSums::Narrow(int lanes) const {
  Emitter e(piece_, lanes);
  const Index index = ThreadPerElement(e, y_.type.dims, y_.strides);
  const Lanes sums = e.Accumulator(kF32, true, 0);
  e.Line("Unpack(Load<kLanes>(", SumsOfThread(e), "), ", sums.name, ");");
  e.Store(y_, index, lanes > 1 ? sums : Lanes{sums.name + "[0]"});
  return Finish(e);
}

absl::StatusOr<KernelSource> ScatterSums::Finish(const Emitter& e) const {
  return e.Finish(ThreadsFor(y_.type.elements() / e.lanes()), bytes());
}

}  // namespace sednn::gpu
