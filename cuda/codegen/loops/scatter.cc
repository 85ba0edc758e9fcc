// A scatter sorts its positions by index into slots, so that equal indices form
// a group. One thread writes each element of a group's result, and always adds
// in the same order. So that a frequent index does not hold that thread up, a
// kernel before it adds what each window of slots holds of a group that began
// earlier.
//
// The workspace has two numbers per slot: its position, and the count of slots
// from it to its group's end, negated unless it is the group's first. The
// windows' sums follow.
#include "cuda/codegen/loops/scatter.h"

#include "cuda/codegen/loops/loop.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kWindow = 128;
constexpr int64_t kWordBytes = 8;

class ScatterWriter {
 public:
  ScatterWriter(const Piece& piece, const ScatterOp& op)
      : piece_(piece),
        op_(op),
        node_(piece.Head()),
        y_(piece.graph.outputs()[0]),
        listed_(piece.graph.type(indices()).dims),
        count_(Product(listed_)),
        window_dims_(y_.type.dims) {
    window_dims_[op.axis] = CeilDiv(count_, kWindow);
  }

  absl::StatusOr<KernelSources> Emit() const {
    KernelSources kernels;
    ASSIGN_OR_RETURN(kernels.emplace_back(), Sort());
    if (has_windows()) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), SumWindows());
    }
    ASSIGN_OR_RETURN(kernels.emplace_back(), Write());
    return kernels;
  }

 private:
  ValueId indices() const { return node_.operands[1]; }
  ValueId updates() const { return node_.operands[2]; }
  bool has_windows() const { return op_.adds && count_ > kWindow; }

  absl::StatusOr<KernelSource> Finish(const Emitter& e, int64_t threads) const {
    const int64_t words =
        2 * count_ + (has_windows() ? Product(window_dims_) : 0);
    return e.Finish(ThreadsFor(threads), words * kWordBytes);
  }

  // An index of y, with `entries` in place of that of the scatter's axis.
  Index With(Index index, const Index& entries) const {
    index.insert(index.erase(index.begin() + op_.axis), entries.begin(),
                 entries.end());
    return index;
  }

  Index PositionIn(Emitter& e, std::string_view slot) const {
    return e.Split(
        e.Declare(absl::StrCat("scratch[2 * U(", slot, ")]"), count_), listed_);
  }

  std::string WindowSum(const Emitter& e, const Index& index) const {
    return e.InWorkspace(y_.type.dtype,
                         {2 * count_, RowMajorStrides(window_dims_)}, index);
  }

  // Adds the group's terms from `slot` to its end, or to that of the window.
  void AddTerms(Emitter& e, const Index& index, const Lanes& total) const {
    e.Line("const Int room = ", kWindow, " - slot % ", kWindow, ";");
    e.Line("const Int end = slot + (left < room ? left : room);");
    e.Line("#pragma unroll 8");
    e.Open("for (Int at = slot; at < end; ++at)");
    const Lanes term = e.Evaluate(updates(), With(index, PositionIn(e, "at")));
    e.Assign(total, absl::StrCat(total.name, " + ", term.name));
    e.Close();
  }

  absl::StatusOr<KernelSource> Sort() const {
    Emitter e(piece_, 1);
    const Lanes own = e.Evaluate(
        indices(), ThreadPerElement(e, listed_, RowMajorStrides(listed_)));
    e.Line("Int smaller = 0, equal = 0, earlier = 0;");
    const Affine other = e.OpenLoop(count_);
    const Lanes theirs = e.Evaluate(indices(), e.Split(other, listed_));
    e.Line("const bool same = ", theirs.name, " == ", own.name, ";");
    e.Line("smaller += ", theirs.name, " < ", own.name, ", equal += same;");
    e.Line("earlier += same && ", e.Text(other), " < thread;");
    e.Close();
    e.Line("const U slot = smaller + earlier;");
    e.Line("scratch[2 * slot] = thread;");
    e.Line("scratch[2 * slot + 1] = earlier == 0 ? equal : earlier - equal;");
    return Finish(e, count_);
  }

  absl::StatusOr<KernelSource> SumWindows() const {
    Emitter e(piece_, 1);
    const Index index =
        ThreadPerElement(e, window_dims_, RowMajorStrides(window_dims_));
    e.Line("const Int slot = ", e.Text(index[op_.axis] * kWindow), ";");
    e.Line("const Int left = -scratch[2 * U(slot) + 1];");
    e.Line("if (left < 0) return;");
    const Lanes total = e.Accumulator(y_.type.dtype, false, 0);
    AddTerms(e, index, total);
    e.Line(WindowSum(e, index), " = ", total.name, ";");
    return Finish(e, Product(window_dims_));
  }

  absl::StatusOr<KernelSource> Write() const {
    Emitter e(piece_, 1);
    Dims dims = y_.type.dims;
    dims[op_.axis] = count_;
    const Index index = ThreadPerElement(e, dims, y_.strides);
    e.Line("const Int slot = ", e.Text(index[op_.axis]), ";");
    e.Line("const Int left = scratch[2 * U(slot) + 1];");
    e.Line("if (left < 0) return;");
    // Without addition, the last of the group wins.
    const Index last = PositionIn(e, "slot + left - 1");
    const Lanes chosen = e.Evaluate(indices(), last);
    const int64_t size = y_.type.dims[op_.axis];
    e.Line("if (U(", chosen.name, ") >= ", e.Size(size), ") return;");
    const Index to = With(index, {e.Declare(chosen.name, size)});
    if (!op_.adds) {
      e.Store(y_, to, e.Evaluate(updates(), With(index, last)));
      return Finish(e, Product(dims));
    }
    const Lanes total = e.Accumulator(y_.type.dtype, false, 0);
    e.Assign(total, e.Evaluate(node_.operands[0], to).name);
    AddTerms(e, index, total);
    if (has_windows()) {
      e.Line("#pragma unroll 8");
      e.Open(
          absl::StrFormat("for (Int at = slot / %1$d + 1; at <= (slot + left - "
                          "1) / %1$d; ++at)",
                          kWindow));
      const Affine window = e.Existing("at", window_dims_[op_.axis]);
      e.Assign(total, absl::StrCat(total.name, " + ",
                                   WindowSum(e, With(index, {window}))));
      e.Close();
    }
    e.Store(y_, to, total);
    return Finish(e, Product(dims));
  }

  const Piece& piece_;
  const ScatterOp& op_;
  const Node& node_;
  const Port& y_;
  Dims listed_;  // Of the indices.
  int64_t count_;
  Dims window_dims_;  // As y's, with a window at each index of the axis.
};

}  // namespace

absl::StatusOr<KernelSources> EmitScatter(const Piece& piece,
                                          const ScatterOp& op) {
  return ScatterWriter(piece, op).Emit();
}

}  // namespace sednn::gpu
