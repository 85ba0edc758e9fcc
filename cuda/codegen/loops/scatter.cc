// A scatter sorts its positions by index into slots, so that equal indices form
// a group. One thread writes each element of a group's result, and always adds
// in the same order. So that a frequent index does not hold that thread up, a
// kernel before it adds what each window of slots holds of a group that began
// earlier.
//
// The workspace has two i32 per slot: its position, and the count of slots
// from it to its group's end, negated unless it is the group's first. The
// windows' sums follow.
#include "cuda/codegen/loops/scatter.h"

#include <algorithm>

#include "cuda/codegen/lines/merge_sort.h"
#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/methods.h"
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
        size_(y_.type.dims[op.axis]),
        window_dims_(y_.type.dims),
        sort_{.rows = 1,
              .length = count_,
              .kept = count_,
              .wide_keys = size_ > UINT32_MAX,
              .groups = true} {
    window_dims_[op.axis] = CeilDiv(count_, kWindow);
  }

  absl::StatusOr<KernelSources> Emit(int lanes) const {
    KernelSources kernels;
    if (sorts()) {
      ASSIGN_OR_RETURN(kernels, Sort());
    }
    if (has_windows()) {
      ASSIGN_OR_RETURN(kernels.emplace_back(),
                       Widest(&ScatterWriter::SumWindows, lanes));
    }
    ASSIGN_OR_RETURN(kernels.emplace_back(),
                     Widest(&ScatterWriter::Write, lanes));
    return kernels;
  }

 private:
  using Kernel = absl::StatusOr<KernelSource>;

  ValueId indices() const { return node_.operands[1]; }
  ValueId updates() const { return node_.operands[2]; }
  bool has_windows() const { return op_.adds && count_ > kWindow; }

  // A lone index, as when a token joins a cache, is a group as it is.
  bool sorts() const { return count_ > 1; }

  // The first or the second number of a slot. An lvalue, if it sorts.
  std::string InSlot(std::string_view slot, int which) const {
    if (!sorts()) return absl::StrCat(which);
    return absl::StrFormat("reinterpret_cast<i32*>(scratch)[2 * U(%s) + %d]",
                           slot, which);
  }

  int64_t workspace_size() const {
    if (!sorts()) return 0;
    const int64_t words = count_ + (has_windows() ? Product(window_dims_) : 0);
    return std::max(words * kWordBytes, sort_.workspace_size());
  }

  Kernel Widest(Kernel (ScatterWriter::*write)(int) const, int lanes) const {
    Kernel kernel = (this->*write)(lanes);
    return kernel.ok() || lanes == 1 ? kernel : Widest(write, lanes / 2);
  }

  // A thread takes one slot or window, and some elements of its result.
  Index StartThread(Emitter& e, const Dims& dims) const {
    Index index = ThreadPerElement(e, dims, y_.strides);
    e.RequireUniform(CodeWriter::LaneFactor(index[op_.axis]) == 0);
    return index;
  }

  Kernel Finish(const Emitter& e, const Dims& dims) const {
    return e.Finish(ThreadsFor(Product(dims) / e.lanes()), workspace_size());
  }

  Index PositionIn(Emitter& e, std::string_view slot) const {
    return e.Split(e.Declare(InSlot(slot, 0), count_), listed_);
  }

  std::string WindowSum(const Emitter& e, const Index& index) const {
    const Dims strides =
        DenseStrides(window_dims_, OrderOf(window_dims_, y_.strides));
    return e.InWorkspace(y_.type.dtype, {count_, strides}, index);
  }

  // Adds the group's terms from `slot` to its end, or to that of the window.
  void AddTerms(Emitter& e, const Index& index, const Lanes& total) const {
    e.Line("const Int room = ", kWindow, " - slot % ", kWindow, ";");
    e.Line("const Int end = slot + (left < room ? left : room);");
    e.Line("#pragma unroll 8");
    e.Open("for (Int at = slot; at < end; ++at)");
    const Lanes term =
        e.Evaluate(updates(), Spliced(index, op_.axis, PositionIn(e, "at")));
    e.Assign(total, absl::StrCat(total.at_lane(), " + ", term.at_lane()));
    e.Close();
  }

  // All indices that are out of range form the last group.
  absl::StatusOr<KernelSources> Sort() const {
    const auto key_at = [&](Emitter& e) {
      Method(e, "KeyAt", {1, count_}, false, [&](const Index& at) {
        const Lanes index = e.Evaluate(indices(), e.Split(at[1], listed_));
        const std::string size = e.Size(size_);
        e.Line("return Key(U(", index.name, ") < ", size, " ? ", index.name,
               " : ", size, ");");
      });
    };
    const auto place = [this](Emitter& e) {
      e.Open(
          "DEVICE void Place(Int slot, Int position, Int first, Int end) "
          "const");
      e.Line(InSlot("slot", 0), " = position;");
      e.Line(InSlot("slot", 1), " = slot == first ? end - slot : slot - end;");
      e.Close();
    };
    return sort_.Emit(piece_, workspace_size(), key_at, place);
  }

  Kernel SumWindows(int lanes) const {
    Emitter e(piece_, lanes);
    const Index index = StartThread(e, window_dims_);
    e.Line("const Int slot = ", e.Text(index[op_.axis] * kWindow), ";");
    e.Line("const Int left = -", InSlot("slot", 1), ";");
    e.Line("if (left < 0) return;");
    const Lanes total = e.Accumulator(y_.type.dtype, lanes > 1, 0);
    AddTerms(e, index, total);
    e.Line("EACH_LANE ", WindowSum(e, index), " = ", total.at_lane(), ";");
    return Finish(e, window_dims_);
  }

  Kernel Write(int lanes) const {
    Emitter e(piece_, lanes);
    Dims dims = y_.type.dims;
    dims[op_.axis] = count_;
    const Index index = StartThread(e, dims);
    e.Line("const Int slot = ", e.Text(index[op_.axis]), ";");
    e.Line("const Int left = ", InSlot("slot", 1), ";");
    e.Line("if (left < 0) return;");
    // Without addition, the last of the group wins.
    const Index last = PositionIn(e, "slot + left - 1");
    const Lanes chosen = e.Evaluate(indices(), last);
    e.Line("if (U(", chosen.name, ") >= ", e.Size(size_), ") return;");
    const Index to = Spliced(index, op_.axis, {e.Declare(chosen.name, size_)});
    if (!op_.adds) {
      e.Store(y_, to, e.Evaluate(updates(), Spliced(index, op_.axis, last)));
      return Finish(e, dims);
    }
    const Lanes total = e.Accumulator(y_.type.dtype, lanes > 1, 0);
    e.Assign(total, e.Evaluate(node_.operands[0], to).at_lane());
    AddTerms(e, index, total);
    if (has_windows()) {
      e.Line("#pragma unroll 8");
      e.Open(
          absl::StrFormat("for (Int at = slot / %1$d + 1; at <= (slot + left - "
                          "1) / %1$d; ++at)",
                          kWindow));
      const Affine window = e.Existing("at", window_dims_[op_.axis]);
      e.Assign(total,
               absl::StrCat(total.at_lane(), " + ",
                            WindowSum(e, Spliced(index, op_.axis, {window}))));
      e.Close();
    }
    e.Store(y_, to, total);
    return Finish(e, dims);
  }

  const Piece& piece_;
  const ScatterOp& op_;
  const Node& node_;
  const Port& y_;
  Dims listed_;  // Of the indices.
  int64_t count_;
  int64_t size_;      // Of y's axis.
  Dims window_dims_;  // As y's, with a window at each index of the axis.
  MergeSort sort_;
};

}  // namespace

absl::StatusOr<KernelSources> EmitScatter(const Piece& piece,
                                          const ScatterOp& op, int lanes) {
  return ScatterWriter(piece, op).Emit(lanes);
}

}  // namespace sednn::gpu
