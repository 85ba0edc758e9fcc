// A warp or a block takes a row of a reduction, and the ops around it.
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/engine.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kWarp = 32;
constexpr int kWarpRowsPerBlock = 4;
// Up to this many elements of a row per thread stay in registers between
// passes.
constexpr int64_t kMaxKeptElements = 64;

// Each reduction is one pass of the row's threads over it, and the outputs are
// another. Between passes, results are remembered at the row's index.
class RowScheme : Rows {
 public:
  RowScheme(const Piece& piece, int lanes, int threads)
      : Rows(piece), e_(piece, lanes), threads_(threads) {}

  absl::StatusOr<KernelSource> Emit() {
    RETURN_IF_ERROR(CheckAgreement(e_.graph()));
    const int64_t rows = Product(row_dims);
    if (Product(column_dims) % e_.lanes() != 0) {
      return Decline("rows do not divide into %d lanes", e_.lanes());
    }
    const int rows_per_block = threads_ == kWarp ? kWarpRowsPerBlock : 1;
    e_.Line("const Int row = Int(blockIdx.x) * ", rows_per_block,
            " + threadIdx.x / ", threads_, ";");
    e_.Line("if (row >= ", e_.Size(rows), ") return;");
    row_ = e_.Split(e_.Existing("row", rows), row_dims);
    thread_ = e_.Declare(absl::StrCat("threadIdx.x % ", threads_), threads_);

    for (const Node* node : reductions) Reduce(*node);
    for (const Port& output : e_.graph().outputs()) {
      if (output.type.dims == dims) {
        ForEachColumn([&](const Index& index) { e_.Store(output, index); });
      } else {
        e_.Open(absl::StrCat("if (", e_.Text(thread_), " == 0)"));
        e_.Store(output, e_.Reshaped(row_, row_dims, output.type.dims));
        e_.Close();
      }
    }
    return e_.Finish(
        {CeilDiv(rows, rows_per_block), threads_ * rows_per_block});
  }

 private:
  // Calls `emit` to write the code for this thread's share of the row.
  void ForEachColumn(absl::FunctionRef<void(const Index&)> emit) {
    const int64_t vectors = Product(column_dims) / e_.lanes();
    const int64_t full_turns = vectors / threads_;
    const auto visit = [&](const Affine& turn) {
      const Affine column =
          (turn * threads_ + thread_) * e_.lanes() + e_.lane();
      Index index = e_.Split(column, column_dims, order);
      for (size_t i = 0; i < index.size(); ++i) index[i] = index[i] + row_[i];
      emit(index);
    };
    if (full_turns * e_.lanes() <= kMaxKeptElements && full_turns <= 8) {
      for (int64_t turn = 0; turn < full_turns; ++turn) visit(turn);
    } else {
      visit(e_.OpenLoop(full_turns));
      e_.Close();
    }
    if (vectors % threads_ != 0) {
      e_.Open(absl::StrCat("if (", e_.Text(thread_), " < ",
                           e_.Size(vectors % threads_), ")"));
      visit(full_turns);
      e_.Close();
    }
  }

  void Reduce(const Node& node) {
    const TensorType& x = e_.graph().type(node.operands[0]);
    const Reducer& reducer = node.op.As<ReduceOp>()->mode->For(x.dtype);

    const std::string combine = e_.Function(reducer.combine);
    const Lanes total = e_.Accumulator(x.dtype, false, reducer.identity);
    ForEachColumn([&](const Index& index) {
      const Lanes term = e_.Evaluate(node.operands[0], index);
      e_.Line("EACH_LANE ", total.name, " = ", combine, "(", total.name, ", ",
              e_.Function(reducer.map), "(", term.at_lane(), "));");
    });
    const std::string all = absl::StrFormat(
        "AllReduce<%d>(%s, [](auto a, auto b) { return %s(a, b); })", threads_,
        total.name, combine);
    e_.Assign(total, e_.Reduced(reducer, x.dtype, all, Product(column_dims)));
    const ValueId result = node.results[0];
    e_.Remember(result,
                e_.Reshaped(row_, row_dims, e_.graph().type(result).dims),
                total);
  }

  Emitter e_;
  int threads_;
  Index row_;
  Affine thread_;  // Within the row.
};

}  // namespace

absl::StatusOr<KernelSource> EmitRows(const Piece& piece, int lanes,
                                      int threads) {
  if (RowLength(piece) == 0) return Decline("there is no reduction");
  return RowScheme(piece, lanes, threads).Emit();
}

}  // namespace sednn::gpu
