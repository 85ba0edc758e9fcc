#include "cuda/codegen/loops/atomic_scatter.h"

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

class AtomicScatterWriter {
 public:
  AtomicScatterWriter(const Piece& piece, const ScatterOp& op)
      : piece_(piece),
        axis_(op.axis),
        node_(piece.Head()),
        y_(piece.graph.outputs()[0]),
        is_direct_(AddsAtomically(y_.type.dtype)) {}

  absl::StatusOr<KernelSources> Emit(int lanes) const {
    if (is_direct_) return Alone(AddTerms());
    if (!IsFloat(y_.type.dtype))
      return Decline("has no atomic addition for %v", y_.type);
    KernelSources kernels;
    ASSIGN_OR_RETURN(kernels.emplace_back(), Widen(lanes));
    ASSIGN_OR_RETURN(kernels.emplace_back(), AddTerms());
    ASSIGN_OR_RETURN(kernels.emplace_back(), Narrow(lanes));
    return kernels;
  }

 private:
  using Kernel = absl::StatusOr<KernelSource>;

  // The address of the sum for an element of y.
  std::string SumAt(const Emitter& e, const Index& index) const {
    if (is_direct_) {
      return absl::StrCat("p", piece_.graph.inputs().size(), " + (",
                          e.Text(Offset(index, y_.strides)), ")");
    }
    const Dims& dims = y_.type.dims;
    const Dims strides = DenseStrides(dims, OrderOf(dims, y_.strides));
    return absl::StrCat("&", e.InWorkspace(kF32, {0, strides}, index));
  }

  // The address of the sums for a thread's lanes, which are neighbours.
  std::string SumsOfThread(const Emitter& e) const {
    return absl::StrCat("reinterpret_cast<f32*>(scratch) + U(thread) * ",
                        e.lanes());
  }

  Kernel Finish(const Emitter& e, const Dims& dims) const {
    return e.Finish(ThreadsFor(Product(dims) / e.lanes()),
                    is_direct_ ? 0 : BytesOf(kF32, y_.type.elements()));
  }

  Kernel Widen(int lanes) const {
    Emitter e(piece_, lanes);
    const Index index = ThreadPerElement(e, y_.type.dims, y_.strides);
    const Lanes sums = e.Accumulator(kF32, true, 0);
    e.Assign(sums, e.Evaluate(node_.operands[0], index).at_lane());
    e.Line("Store(", SumsOfThread(e), ", ", sums.name, ");");
    return Finish(e, y_.type.dims);
  }

  Kernel AddTerms() const {
    const Dims& listed = piece_.graph.type(node_.operands[1]).dims;
    const int64_t size = y_.type.dims[axis_];
    Dims dims = y_.type.dims;
    dims[axis_] = Product(listed);
    Emitter e(piece_, 1);
    Index to = ThreadPerElement(e, dims, y_.strides);
    const Index position = e.Split(to[axis_], listed);
    Index from = to;
    from.insert(from.erase(from.begin() + axis_), position.begin(),
                position.end());
    const Lanes chosen = e.Evaluate(node_.operands[1], position);
    const Lanes term = e.Evaluate(node_.operands[2], from);
    e.Line("if (U(", chosen.name, ") >= ", e.Size(size), ") return;");
    to[axis_] = e.Declare(chosen.name, size);
    const std::string_view type =
        IsFloat(y_.type.dtype) ? ComputeType(y_.type.dtype) : "U";
    e.Line(
        absl::StrFormat("atomicAdd(reinterpret_cast<%1$s*>(%2$s), %1$s(%3$s));",
                        type, SumAt(e, to), term.name));
    return Finish(e, dims);
  }

  Kernel Narrow(int lanes) const {
    Emitter e(piece_, lanes);
    const Index index = ThreadPerElement(e, y_.type.dims, y_.strides);
    const Lanes sums = e.Accumulator(kF32, true, 0);
    e.Line("Unpack(Load<kLanes>(", SumsOfThread(e), "), ", sums.name, ");");
    e.Store(y_, index, lanes > 1 ? sums : Lanes{sums.name + "[0]"});
    return Finish(e, y_.type.dims);
  }

  const Piece& piece_;
  int64_t axis_;
  const Node& node_;
  const Port& y_;
  bool is_direct_;
};

}  // namespace

bool AddsAtomically(DType dtype) {
  return dtype == kF32 || dtype == kF64 || dtype == kI64;
}

absl::StatusOr<KernelSources> EmitAtomicScatter(const Piece& piece,
                                                const ScatterOp& op,
                                                int lanes) {
  return AtomicScatterWriter(piece, op).Emit(lanes);
}

}  // namespace sednn::gpu
