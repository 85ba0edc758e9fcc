// Sorts the positions of each line by their elements. An element of y is then
// read again from x, so that it keeps all its bits.
#include "cuda/codegen/lines/line_scheme.h"
#include "cuda/codegen/lines/merge_sort.h"
#include "cuda/codegen/methods.h"

namespace sednn::gpu {
namespace {

class SortScheme final : public LineScheme {
 public:
  SortScheme() : LineScheme(SchemeId::kSort) {}

 private:
  bool Takes(const Op& op) const override { return op.As<SortOp>() != nullptr; }

  absl::StatusOr<KernelSources> EmitLines(const Piece& piece) const override {
    const Node& node = piece.Head();
    const SortOp& op = *node.op.As<SortOp>();
    const TensorType& y = piece.graph.type(node.results[0]);
    const Lines lines(piece, op.axis);
    const MergeSort sort = {.rows = lines.count(),
                            .length = lines.length(),
                            .kept = y.dims[op.axis],
                            .wide_keys = BitWidth(y.dtype) > 32};
    const auto key_at = [&](Emitter& e) {
      Method(e, "KeyAt", {sort.rows, sort.length}, false, [&](const Index& at) {
        const std::string x = lines.Element(e, at[0], at[1]);
        e.Line("return ", op.descending ? "~" : "", "OrderedBits<Key>(", x,
               ");");
      });
    };
    const auto place = [&](Emitter& e) {
      Method(e, "Place", {sort.rows, sort.kept, sort.length}, false,
             [&](const Index& at) {
               const Index to = lines.IndexOf(e, at[0], at[1]);
               for (const Port& output : piece.graph.outputs()) {
                 e.Store(output, to,
                         Lanes{output.value == node.results[0]
                                   ? lines.Element(e, at[0], at[2])
                                   : absl::StrCat("i64(", e.Text(at[2]), ")")});
               }
             });
    };
    return sort.Emit(piece, sort.workspace_size(), key_at, place);
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeSortScheme() {
  return std::make_unique<SortScheme>();
}

}  // namespace sednn::gpu
